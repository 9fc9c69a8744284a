"""Every way that work stops early, named by how far the stop reaches."""

import traceback
from pathlib import Path


class BadInput(ValueError):
    """The user's settings or files are wrong. One line, and exit status 2."""


class Mismatch(Exception):
    """The first thing in a run that does not agree with its records. One line, and exit status 1."""


class Stop(Exception):
    """Ends one episode. `reason` becomes its `stop_reason`."""

    reason = "error"
    may_be_billed = True  # if a model call raised it. False where the provider is known to have refused


class Overflow(Stop):
    """A view does not fit the window."""

    reason = "overflow"
    may_be_billed = False


class LimitReached(Stop):
    """The episode used up its turns, calls or money."""

    reason = "limit"


class StrategyError(Stop):
    """The strategy failed, or returned a view that may not be sent."""

    reason = "strategy_error"


class RequestRejected(StrategyError):
    """A request that the strategy wrote or edited was not taken. It may try another."""


class ProviderError(Stop):
    """The model could not be reached or gave no usable answer. Never scored."""


class Rejected(Stop):
    """The provider would not take a request for what it holds, as with HTTP 400.

    The loop decides whom to blame: the strategy, the agent, or neither.
    """

    reason = "rejected"


class SandboxError(Stop):
    """The workspace could not be built or a command could not be started. Never scored."""

    def __str__(self) -> str:
        return f"sandbox: {super().__str__()}"


class Halt(Exception):
    """Ends the whole run. The episode in hand is not recorded, though its replies are."""


class NotRecorded(Halt):
    """A replay asked for something that the journal does not hold."""


def short_traceback(error: BaseException) -> str:
    """Files go by their names alone, since a run folder may be published."""
    summary = traceback.TracebackException.from_exception(error)
    for frame in summary.stack:
        frame.filename = Path(frame.filename).name
    return "".join(summary.format(chain=False))[-5000:]
