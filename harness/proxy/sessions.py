"""All the conversations behind one `serve`, within a bound on memory. It may be used from any thread."""

import sys
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import httpx

from context_trials.harness.context.threads import Threads
from context_trials.harness.core.errors import BadInput, Stop, StrategyError
from context_trials.harness.core.messages import Message, View
from context_trials.harness.core.model import Reply
from context_trials.harness.core.secrets import Secrets
from context_trials.harness.core.strategy import AgentCompaction, Strategy, overrides, refusal_outside_loop
from context_trials.harness.proxy.options import ServeOptions
from context_trials.harness.proxy.session import Session, Turn
from context_trials.harness.proxy.spending import Spending
from context_trials.harness.proxy.upstream import TOKENIZER, ClientCall, UpstreamModel, describe_model
from context_trials.harness.wire.protocols import CHAT
from context_trials.harness.wire.request import Request

MAX_SESSIONS = 256
MAX_BYTES = 256 * 2**20  # of all sessions together, by their own estimates
SUMMARY_TIMEOUT = httpx.Timeout(240, connect=10)  # seconds. Some agents send a request again after 300


class Sessions:
    def __init__(self, stack: Sequence[Strategy], options: ServeOptions, say: Callable[[str], None]) -> None:
        """`say` is given each line for the terminal. Raises `BadInput` if the strategy cannot work here."""
        if reason := refusal_outside_loop(stack):
            raise BadInput(reason)
        if any(isinstance(strategy, AgentCompaction) for strategy in stack):
            raise BadInput(
                "strategy=native is your agent's own compaction, which a proxy cannot set. Set its threshold "
                "in the agent, and use strategy=none here to see what it spends"
            )
        self.stack, self.options, self._say = stack, options, say
        # Every client's, since one session may read the key of another. They stay in memory.
        self.secrets = Secrets.of_models(())
        self.spending = Spending()
        self.on_change: Callable[[Session], None] = lambda session: None
        # With no strategy nothing is cut, so there is no window to hold a request to.
        unmanaged = all(map(_does_nothing, stack))
        if not unmanaged and options.window is None:
            raise BadInput("set window=, the tokens that the strategy keeps each request within")
        self._window = sys.maxsize if unmanaged else options.window or 0
        self._describe = lru_cache(maxsize=64)(partial(describe_model, options=options))
        self._http = httpx.Client(timeout=SUMMARY_TIMEOUT, limits=httpx.Limits(max_connections=None))
        self._threads = Threads(self._start)
        self._lock = threading.Lock()
        self._check_strategy()

    @property
    def all(self) -> list[Session]:
        with self._lock:
            return self._threads.all

    def say(self, line: str) -> None:
        self._say(self.secrets.blank(line))

    def prepare(self, call: ClientCall) -> Turn:
        """It blocks while a strategy writes a summary, but holds up no other session."""
        while True:
            with self._lock:
                restarts = self._threads.restarts
                session = self._threads.find(call.request, call.headers)
                if self._threads.restarts > restarts:
                    self.say(f"session {session.number}: {session.meter.trace.notes[-1].text}")
            session.wait_for_last_reply(call.request)
            with session.lock:
                if session.continues(call.request):  # or another request has moved it on meanwhile
                    turn = session.prepare(call)
                    session.open_turn = turn.reply_source, turn.ended
                    break
        self._forget_oldest()
        return turn

    def finish(self, turn: Turn, reply: Reply) -> None:
        with turn.session.lock:
            turn.ended.set()
            turn.session.finish(turn, reply)
        self.on_change(turn.session)

    def close(self) -> None:
        self._http.close()

    def _start(self, request: Request, number: int) -> Session:
        try:
            return self._new_session(number + 1, self.stack, request)
        except Stop as error:
            self.say(f"session {number + 1}: the strategy failed to start: {error}")
            return self._new_session(number + 1, (), request)

    def _new_session(self, number: int, stack: Sequence[Strategy], request: Request) -> Session:
        names: dict[str | None, str] = {None: request.model}
        names |= {name: name for strategy in stack for name in strategy.helper_models()}
        models = {key: UpstreamModel(self._describe(name), self._http) for key, name in names.items()}
        pin_first = self.options.pin_first
        return Session(number, models, stack, self._window, request, pin_first, self.spending, self.say)

    def _forget_oldest(self) -> None:
        """A forgotten session that comes back starts afresh from the client's own history."""
        with self._lock:
            sessions = self._threads.all
            size = sum(session.size for session in sessions)
            while len(sessions) > MAX_SESSIONS or (size > MAX_BYTES and len(sessions) > 1):
                oldest = sessions.pop(0)
                self._threads.forget(oldest)
                size -= oldest.size

    def _check_strategy(self) -> None:
        """This also loads the tokenizer and the prices, so that the first request need not wait for them."""
        TOKENIZER.count("Ready.")
        body = CHAT.new_request("model", View("", (Message("user", "Ready?"),)), self.options.reserved)
        body["tools"] = [{"type": "function", "function": {"name": "clients_own_tool"}}]
        try:
            added = self._new_session(0, self.stack, CHAT.read_request(body)).added_tools
        except StrategyError as error:
            raise BadInput(f"strategy: {error}") from error
        if added:
            raise BadInput(
                f"this strategy gives the model tools of its own ({', '.join(added)}), which your agent "
                "cannot run. Use one that only cuts history, such as sliding, prune, compact or handoff"
            )


def _does_nothing(strategy: Strategy) -> bool:
    return not any(overrides(strategy, hook) for hook in ("open", "admit", "due", "before_request"))
