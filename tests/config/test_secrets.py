"""Which settings are secrets, and that the guess never merges two arms or two models."""

from pathlib import Path

import pytest
from outside_agents import write_session
from scripted import table

from context_trials import ApiModel
from context_trials.harness.core.secrets import HIDDEN, without_secrets

SORTED = """
from context_trials import Strategy, settings

@settings
class Sorted(Strategy):
    sort_key: str = "name"
    search_key: str | None = None
"""


@pytest.mark.parametrize(
    "setting",
    [
        {"sort_key": "age"},
        {"sort_key": "last_modified_time"},
        {"group_key": ["file.path", "createdAt"]},
        {"key": "size"},
        {"stop_token": "<|end|>"},
        {"max_token": 500},
        {"keep_headers": True},
        {"markdown_headers": "h2"},
    ],
)
def test_an_ordinary_setting_is_kept(setting):
    assert without_secrets(setting) == setting


@pytest.mark.parametrize(
    "setting",
    [
        {"api_key": "word"},
        {"password": 1234},
        {"aws_secret_access_key": "word"},
        {"azure_ad_token": "word"},
        {"HF_TOKEN": "word"},
        {"GITHUB_TOKEN": "ghp_aBcD3fGh1jKlMn0p"},
        {"search_key": "sk-the-clients-own-key"},
        {"key": "abcdefghijklmnopqrstuvwx"},
        {"token": "Bearer 0123456789"},
        {"extra_headers": {"x-gateway": "word"}},
        {"gateway_headers": {"x-gateway": "word"}},
    ],
)
def test_a_secret_is_blanked(setting):
    assert without_secrets(setting) == dict.fromkeys(setting, HIDDEN)


def test_what_changes_a_models_replies_is_part_of_its_identity_and_a_key_is_not():
    def identity(**params):
        return ApiModel(name="anthropic/claude-haiku-4-5", api_key="unused", params=params).prepare().hash

    assert identity(stop_token="END") != identity(stop_token="STOP")
    assert identity(extra_headers={"anthropic-beta": "a"}) != identity(extra_headers={"anthropic-beta": "b"})
    one, other = ({"anthropic-beta": "a", "x-gateway": key} for key in ("first", "second"))
    assert identity(extra_headers=one) == identity(extra_headers=other)


@pytest.fixture
def run(cli, server):
    Path("sorted_by_key.py").write_text(SORTED)
    words = [*server.overrides(), *write_session(1), "sandbox=host", "strategy=sorted_by_key.Sorted"]
    return lambda *more: cli("run", *words, "out=out", *more)


def test_a_swept_sort_key_gives_two_arms_that_verify(run, cli):
    assert run("strategy.sort_key=age,size")[0] == 0
    arms = [row["arm"].partition("[")[2] for row in table("out/episodes.csv")]
    assert arms == ["sort_key=age]", "sort_key=size]"]
    assert "strategy.sort_key=age,size" in Path("out/run.json").read_text()
    assert "Replayed: 2 episodes" in cli("verify", "out", "--trust-code")[1]


def test_two_real_secrets_give_two_arms_and_neither_is_stored(run):
    status, *printed = run("strategy.search_key=sk-81f0c2d7,sk-92a1d3e8")
    assert status == 0 and len({row["arm"] for row in table("out/episodes.csv")}) == 2
    written = "".join([*printed, Path("out/run.json").read_text(), Path("out/episodes.csv").read_text()])
    assert "81f0c2d7" not in written and "92a1d3e8" not in written
