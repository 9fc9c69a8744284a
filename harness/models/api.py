"""Any model that litellm can call, with native tool calls."""

import json
import os
import random
import time
from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property, lru_cache
from typing import Annotated, Any, ClassVar

import tenacity
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from context_trials.harness.errors import BadInput, Halt, ProviderError
from context_trials.harness.messages import Message, ToolSpec, View
from context_trials.harness.models.faults import Passing, Unreachable, classify
from context_trials.harness.models.lean import completion, trim
from context_trials.harness.models.model import Counter, ModelInfo, Reply
from context_trials.harness.models.provider import (
    PriceOverrides,
    find_prices,
    is_claude,
    litellm,
    split_name,
    table_entry,
)
from context_trials.harness.models.throttle import Throttle
from context_trials.harness.models.wire import from_wire, to_wire, tool_to_wire
from context_trials.harness.pricing import Usage
from context_trials.harness.settings import INCIDENTAL, fingerprint, secrets_in, settings, without_secrets

MESSAGE_FRAMING, CALL_FRAMING, TOOL_FRAMING, REQUEST_FRAMING = 4, 8, 8, 3
PIECE = 4096  # characters counted at a time: the tokenizer is quadratic in an unbroken run
LONGEST_WAIT = 600  # seconds
OURS = {
    "model",
    "messages",
    "tools",
    "max_tokens",
    "max_completion_tokens",
    "stream",
    "n",
    "num_retries",
    "max_retries",
}
SELF_HOSTED = ("ollama", "ollama_chat", "hosted_vllm", "lm_studio", "llamafile")
KEYED = {"anthropic": "ANTHROPIC_API_KEY", "openai": "OPENAI_API_KEY"}


@settings
class ApiModel:
    version: ClassVar[int] = 1
    one_at_a_time: ClassVar[bool] = False

    name: str
    api_base: str | None = None
    api_key: str | None = field(default=None, repr=False, metadata=INCIDENTAL)
    context_limit: PositiveInt | None = field(default=None, metadata=INCIDENTAL)
    max_output_tokens: PositiveInt = 4096
    temperature: NonNegativeFloat | None = None
    reasoning_effort: str | None = None
    params: Mapping[str, Any] = field(
        default_factory=dict, repr=False, metadata=INCIDENTAL
    )  # hashed without keys
    cache_breakpoints: bool | None = None  # by default, for Claude
    token_scale: PositiveFloat = 1.0  # the provider's tokens per token of ours
    min_prompt_share: Annotated[float, Field(ge=0, le=1)] = field(default=0.6, metadata=INCIDENTAL)
    prices: PriceOverrides = field(default_factory=PriceOverrides, metadata=INCIDENTAL)
    timeout: PositiveFloat = field(default=600, metadata=INCIDENTAL)
    retries: NonNegativeInt = field(default=6, metadata=INCIDENTAL)
    retry_wait: NonNegativeFloat = field(default=1.0, metadata=INCIDENTAL)  # seconds, doubled each time
    requests_per_minute: PositiveFloat | None = field(default=None, metadata=INCIDENTAL)
    tokens_per_minute: PositiveFloat | None = field(default=None, metadata=INCIDENTAL)

    def prepare(self) -> ModelInfo:
        if taken := sorted(OURS & self.params.keys()):
            raise BadInput(f"model.params.{taken[0]} is set by the harness")
        self._check_key()
        trim()
        self._throttle  # noqa: B018  (made now, or threads could each make their own)
        identity = fingerprint(self, without_secrets(self.params), self._ollama)
        prices = find_prices(self.name, self.prices)
        return ModelInfo(
            self.name, identity, self._limit, self.max_output_tokens, prices, self.min_prompt_share
        )

    def count(self, part: Message | ToolSpec | str) -> int:
        if isinstance(part, str):
            pieces = (part[start : start + PIECE] for start in range(0, len(part), PIECE))
            count = sum(
                litellm().token_counter(model=self._bare_name, text=_valid(piece)) for piece in pieces
            )
            return round(int(count) * self.token_scale)
        if isinstance(part, ToolSpec):
            return self.count(json.dumps(part.schema)) + TOOL_FRAMING
        calls = sum(self.count(call.name) + self.count(call.arguments) + CALL_FRAMING for call in part.calls)
        # The thinking itself, not its signature: that is long, and is not billed as text.
        thinking = self.count(str(part.thinking.get("reasoning_content", "")))
        return self.count(part.content) + calls + thinking + MESSAGE_FRAMING

    def overhead(self, tools: bool) -> int:
        return REQUEST_FRAMING

    def complete(self, view: View, seed: int) -> Reply:
        request = {**self._request, "messages": self._messages(view)}
        if view.tools:
            request["tools"] = [tool_to_wire(tool) for tool in view.tools]
        if self._takes_seed:
            request.setdefault("seed", seed)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Passing),
            stop=tenacity.stop_after_attempt(self.retries + 1),
            wait=self._wait,
            reraise=True,
        )
        tokens = Counter(self)(view) + self.max_output_tokens if self.tokens_per_minute else 0
        try:
            return retrying(self._send, request, tokens)
        except Unreachable as error:
            raise Halt(f"no connection to {self.name} in {self.retries + 1} tries: {error}") from None

    def _send(self, request: dict[str, Any], tokens: int) -> Reply:
        with self._throttle.turn(tokens):
            start = time.monotonic()
            try:
                response = completion(request)
            except Exception as error:
                raise classify(error, self.name, self._secrets) from None
        if not response.choices or not getattr(response, "usage", None) or not response.usage.prompt_tokens:
            raise ProviderError(f"{self.name} answered without a message or without token counts")
        choice, raw = response.choices[0], response.usage.model_dump(exclude_none=True)
        details = raw.get("prompt_tokens_details", {})
        written = details.get("cache_write_tokens") or raw.get("cache_creation_input_tokens") or 0
        usage = Usage(
            raw["prompt_tokens"], details.get("cached_tokens") or 0, written, raw["completion_tokens"]
        )
        message = from_wire({**choice.message.model_dump(exclude_none=True), "role": "assistant"})
        return Reply(
            message, usage, choice.finish_reason == "length", round(time.monotonic() - start, 4), raw
        )

    def _messages(self, view: View) -> list[dict[str, Any]]:
        messages = [to_wire(_sendable(message)) for message in view.prompt]
        if is_claude(self.name) if self.cache_breakpoints is None else self.cache_breakpoints:
            for marked in (messages[0], messages[-1]) if view.system else (messages[-1],):
                marked["cache_control"] = {"type": "ephemeral"}
        return messages

    def _wait(self, state: tenacity.RetryCallState) -> float:
        fault = state.outcome.exception() if state.outcome else None
        asked = fault.retry_after if isinstance(fault, Passing) else None
        backoff = min(self.retry_wait * 2 ** (state.attempt_number - 1), 60) * random.uniform(0.5, 1)
        return float(min(max(asked or 0, backoff), LONGEST_WAIT))

    def _check_key(self) -> None:
        if self.api_key or self._provider in SELF_HOSTED or (self.api_base and self._provider in KEYED):
            return
        if missing := litellm().validate_environment(self.name, api_base=self.api_base)["missing_keys"]:
            joiner = " or " if self._provider == "gemini" else " and "
            raise BadInput(f"{self.name} needs {joiner.join(missing)} in the environment")

    @cached_property
    def _request(self) -> dict[str, Any]:
        key = self.api_key
        if (
            not key
            and self.api_base
            and self._provider in KEYED
            and not os.environ.get(KEYED[self._provider])
        ):
            key = "no-key-given"  # the client insists on one, and a server of one's own often wants none
        optional = {
            "api_base": self.api_base,
            "api_key": key,
            "temperature": self.temperature,
            "reasoning_effort": self.reasoning_effort,
        }
        return {
            **{name: value for name, value in optional.items() if value is not None},
            **self._ollama,
            "model": self.name,
            "max_tokens": self.max_output_tokens,
            "timeout": self.timeout,
            "max_retries": 0,
            **self.params,
        }

    @cached_property
    def _throttle(self) -> Throttle:
        return Throttle(self.requests_per_minute, self.tokens_per_minute)

    @cached_property
    def _ollama(self) -> dict[str, int]:
        """Unless told the length, Ollama drops whatever passes a small default."""
        return {"num_ctx": self._limit} if self._provider.startswith("ollama") else {}

    @cached_property
    def _limit(self) -> int:
        if limit := self.context_limit or table_entry(self.name).get("max_input_tokens"):
            return int(limit)
        raise BadInput(f"litellm does not know the context length of {self.name}: set model.context_limit")

    @cached_property
    def _takes_seed(self) -> bool:
        return self._provider in (*SELF_HOSTED, "openai") and "seed" in (
            litellm().get_supported_openai_params(self._bare_name, self._provider) or ()
        )

    @cached_property
    def _provider(self) -> str:
        return split_name(self.name)[0]

    @cached_property
    def _bare_name(self) -> str:
        return split_name(self.name)[1]

    @property
    def _secrets(self) -> list[str]:
        held = [value for name, value in os.environ.items() if name.endswith(("_KEY", "_TOKEN"))]
        given = secrets_in({"api_key": self.api_key, "api_base": self.api_base, **self.params})
        return [secret for secret in (*given, *held) if secret and len(secret) >= 8]


def _valid(text: str) -> str:
    """Half a surrogate pair, which JSON from a model or a task can hold, cannot be sent."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _sendable(message: Message) -> Message:
    """Providers refuse a history that holds an empty message or a call with malformed arguments."""
    blank = not message.content or message.content.isspace()
    content = _valid(message.content) if not blank else "" if message.calls else "(empty)"
    if content == message.content and all(_is_object(call.arguments) for call in message.calls):
        return message
    calls = tuple(
        call
        if _is_object(call.arguments)
        else replace(call, arguments=json.dumps({"malformed_arguments": call.arguments}))
        for call in message.calls
    )
    return replace(message, content=content, calls=calls)


@lru_cache(maxsize=4096)  # the whole history is looked at again for every request
def _is_object(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False
