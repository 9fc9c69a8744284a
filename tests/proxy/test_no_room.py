"""`serve` names a window that the agent's fixed prompt nearly fills."""

from histories import history
from scripted import filler

from context_trials import Sliding


def test_a_window_with_no_room_is_named_once(serve):
    served = serve(Sliding())
    rules = {"role": "system", "content": filler(2300)}
    for turns in range(5):
        served.post("chat", [rules, *history("chat", turns)])
    (said,) = (line for line in served.lines if "no room to work" in line)
    assert "Set window=" in said
