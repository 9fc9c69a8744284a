"""One episode of a running outside agent: start it for each request, and answer its HTTP calls."""

import json
import re
import time
from collections.abc import Mapping
from functools import partial

from context_trials.harness.agents.gateway import Gateway, TooLong
from context_trials.harness.agents.listener import HttpRequest, HttpResponse, Listener
from context_trials.harness.agents.process import AgentProcess
from context_trials.harness.agents.recipe import Recipe
from context_trials.harness.agents.session import AgentCall, RequestPacker, StoredRequest
from context_trials.harness.agents.translation import Translator
from context_trials.harness.context.threads import THREAD_HEADERS
from context_trials.harness.core.errors import BadInput, Halt, SandboxError
from context_trials.harness.core.messages import View
from context_trials.harness.core.model import Counter, Reply
from context_trials.harness.core.process import MAX_BYTES, POLL_SECONDS, stopping
from context_trials.harness.core.secrets import Secrets
from context_trials.harness.core.settings import digest
from context_trials.harness.models.passthrough import Passthrough
from context_trials.harness.models.provider import bare_name
from context_trials.harness.wire import sse
from context_trials.harness.wire.codec import Codec
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.protocols import MESSAGES, codec_for_path
from context_trials.harness.wire.request import Request


class LiveAgent:
    def __init__(self, recipe: Recipe, process: AgentProcess, gateway: Gateway, secrets: Secrets) -> None:
        self._recipe, self._process, self._gateway, self._meter = recipe, process, gateway, gateway.meter
        self._model = self._meter.models.live[None]
        self._secrets = secrets
        self._passthrough = None if recipe.translate else Passthrough.to(self._model)
        self._packer, self._translator = RequestPacker(), Translator()
        self.listener = Listener(process.socket_path, self._respond)
        self._idle_since = 0.0
        self._conversation = ""  # what the agent called it in the step before
        # Of the current step.
        self.requests: list[StoredRequest] = []
        self.warnings: list[str] = []
        self.read_transcript = False
        self.seconds = 0.0  # spent waiting for the agent

    def take_step(self, prompt: str, continues: bool) -> str:
        """Run the agent until it has answered. If we had to kill it, the result says why."""
        if self.requests:
            self._conversation = self.requests[0].thread
        self.requests, self.warnings, self.read_transcript, self.seconds = [], [], False, 0.0
        process, recipe = self._process, self._recipe
        if continues and process.is_waiting:
            process.write(recipe.next_input.replace("{request}", prompt))
        else:
            process.start(self._script(continues), prompt, self._variables())
        self._idle_since = time.monotonic()
        while process.status is None and not process.is_waiting:
            if stopping.is_set():
                raise Halt("interrupted")
            if self.listener.answer_next(POLL_SECONDS):
                self._idle_since = time.monotonic()
            elif time.monotonic() - self._idle_since > recipe.timeout:
                return self._killed(f"agent.timeout={recipe.timeout:g}")
            if process.bytes_printed > MAX_BYTES:
                return self._killed(f"the agent printed {MAX_BYTES:,} bytes")
        self.seconds += time.monotonic() - self._idle_since
        if process.status:
            self._require_a_call(f"exit status {process.status}")
            self.warnings.append(f"the agent exited with status {process.status}: {process.last_words}")
        elif not self.requests:
            self.warnings.append("the agent answered a request without a model call")
        return ""

    def _killed(self, why: str) -> str:
        self._require_a_call(why)
        return why

    def _require_a_call(self, ending: str) -> None:
        """An agent that cannot start says nothing about a strategy, so the episode is not scored."""
        if not self.requests:
            said = " ".join([*self.warnings, self._process.last_words])
            raise SandboxError(f"{self._recipe.name} made no model call ({ending}): {said}")

    def _script(self, continues: bool) -> str:
        recipe = self._recipe
        compaction = recipe.compaction_on if self._gateway.compact_at else recipe.compaction_off
        command = recipe.next_command if continues and recipe.next_command else recipe.command
        return f"{recipe.setup}\n{compaction}\n{command}"

    def _variables(self) -> dict[str, str]:
        lead = self._meter.lead
        name = bare_name(lead.name) if self._passthrough else lead.name.rpartition("/")[2]
        variables = {
            "AGENT_MODEL": self._recipe.model_name or name,
            "AGENT_CONVERSATION": self._conversation,
            "AGENT_WINDOW": str(self._gateway.window),
            "AGENT_MAX_OUTPUT": str(lead.max_output_tokens),
        }
        if self._gateway.compact_at:
            variables["AGENT_COMPACT_AT"] = str(self._gateway.compact_at)
        return variables

    def _respond(self, http: HttpRequest) -> HttpResponse:
        self.seconds += time.monotonic() - self._idle_since
        path = http.path.partition("?")[0]
        counting = path.endswith("/messages/count_tokens")
        codec = MESSAGES if counting else codec_for_path(path)
        if codec is None:
            return _json(MESSAGES.write_error(404, f"Context Trials has no route {path[:100]}"), 404)
        passes = self._passthrough is not None and self._passthrough.speaks(codec)
        try:
            request = self._read(codec, self._secrets.blank(http.body), passes)
        except BadInput as error:
            self.warnings.append(f"a request of the agent's was refused: {error}"[:300])
            return _json(codec.write_error(400, str(error)), 400)
        if counting:  # not with the meter's counter, which has a state that a replay must arrive at
            return _json({"input_tokens": Counter(self._model)(request.view)})
        thread = " ".join(http.headers[name] for name in THREAD_HEADERS if name in http.headers)
        call = AgentCall(codec.name, request.body, thread, self._is_compaction(request, http.headers))
        self.requests.append(self._packer.pack(call))
        send = partial(self._pass_on, codec, http.headers) if passes else None
        try:
            reply = self._gateway.answer(call, request, send)
        except TooLong as refusal:
            return _json(codec.write_overflow(refusal.tokens, refusal.limit), 400)
        self._look_for_transcripts(reply)
        whole = self._meter.journal.get("response", self._response_key(codec, reply), str) if passes else None
        if whole is None:
            body = self._translator.write_reply(codec, reply, request.model, self.warnings.append)
        else:
            body = json.loads(whole)
        if request.stream:
            return HttpResponse(codec.write_stream(body).decode(), content_type=sse.CONTENT_TYPE)
        return _json(body)

    def _read(self, codec: Codec, data: bytes, passes: bool) -> Request:
        try:
            request = codec.read_request(json.loads(data))
        except (ValueError, RecursionError) as error:
            raise BadInput(str(error)) from None
        if fault := request.fault():
            raise BadInput(fault)
        return request if passes else self._translator.with_plain_tools(codec, request, self.warnings.append)

    def _is_compaction(self, request: Request, headers: Mapping[str, str]) -> bool:
        patterns = self._recipe.compaction_header.items()
        if any(re.search(pattern, headers.get(name.lower(), "")) for name, pattern in patterns):
            return True
        return self._recipe.compacts_without_tools and bool(self._gateway.compact_at) and not request.tools

    def _pass_on(self, codec: Codec, headers: Mapping[str, str], body: Json, view: View) -> Reply:
        """The provider's own JSON is journalled too, for any arm that shares this reply."""
        assert self._passthrough
        reply, whole = self._passthrough.send(codec, body, headers, view)
        self._meter.journal.put("response", self._response_key(codec, reply), json.dumps(whole))
        return reply

    def _response_key(self, codec: Codec, reply: Reply) -> str:
        return digest(self._meter.scope, codec.name, reply.message.digest, repr(reply.usage))

    def _look_for_transcripts(self, reply: Reply) -> None:
        for call in reply.message.calls:
            if any(place in call.arguments for place in self._recipe.transcripts):
                self.read_transcript = True


def _json(body: Json, status: int = 200) -> HttpResponse:
    return HttpResponse(json.dumps(body), status)
