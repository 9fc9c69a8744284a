"""A GGUF model in this process, through llama.cpp."""

import hashlib
import time
from dataclasses import field
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

from pydantic import NonNegativeFloat, PositiveInt

from context_trials.harness.core.errors import BadInput, Overflow
from context_trials.harness.core.extras import import_extra
from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.core.model import ModelInfo, Reply
from context_trials.harness.core.pricing import Usage
from context_trials.harness.core.settings import INCIDENTAL, fingerprint, only_with, settings
from context_trials.harness.models import text_calls
from context_trials.harness.models.engine import Engine
from context_trials.harness.models.text_calls import TextCalls
from context_trials.harness.models.weights import find_weights

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_REVISION = "31b70e2e869a7173562077fd711b654946d38674"


@settings
class LocalModel:
    stored_as = "LocalModel"
    version: ClassVar[int] = 1
    one_at_a_time: ClassVar[bool] = True
    extra: ClassVar[str] = "local"

    name: str = DEFAULT_MODEL  # a GGUF file, a hub repository of them, or a SmolLM repository
    revision: str | None = None  # the default model is pinned
    file: str | None = None
    quantization: Literal["Q4_0", "Q4_K_M", "Q5_K_M", "Q6_K", "Q8_0", "F16"] = "Q4_0"
    context_limit: PositiveInt = 8192
    max_output_tokens: PositiveInt = 160
    temperature: NonNegativeFloat = 0.0
    # Faster on long prompts. It rounds differently, so it can change a reply.
    flash_attention: bool = field(default=False, metadata=only_with("flash_attention"))
    calls: TextCalls = field(default_factory=TextCalls)
    threads: PositiveInt | None = field(default=None, metadata=INCIDENTAL)
    gpu_layers: int = field(default=0, metadata=INCIDENTAL)
    # Memory for the KV caches of earlier prompts, so that a summary or a child does not evict the lead's.
    cache_mb: PositiveInt = field(default=3200, metadata=INCIDENTAL)

    def prepare(self) -> ModelInfo:
        return self._info

    def count(self, part: Message | ToolSpec | str) -> int:
        """Exact for a plain chat. Messages that are joined into one turn count a few tokens over."""
        if isinstance(part, str):
            return len(self._engine.tokenize(part))
        if isinstance(part, ToolSpec):
            example = sum(self.count(text) + self._framing[role] for role, text in self.calls.example(part))
            return self.count(text_calls.signature(part)) + 1 + example
        role, text = self.calls.turn(part)
        return self.count(text) + self._framing[role]

    def overhead(self, tools: bool) -> int:
        instructions = self.count(self.calls.instructions.replace("{tools}", "")) + 2 if tools else 0
        return self._framing["request"] + instructions

    def complete(self, view: View, seed: int) -> Reply:
        start, prompt = time.monotonic(), self._engine.prompt(self.calls.turns(view))
        if len(prompt) + self.max_output_tokens > self.context_limit:
            raise Overflow(f"{len(prompt)} tokens in and {self.max_output_tokens} out pass the model's limit")
        arguments = prompt, self.max_output_tokens, self.temperature, seed, text_calls.CLOSE
        first = made = self._engine.generate(*arguments)
        message = text_calls.parse(made.text) if view.tools else Message("assistant", made.text.strip())
        # A grammar slows every token, so it is used only to redo a call that came out malformed.
        malformed = message is None and not made.cut_off
        if malformed or (view.tools and self.calls.invents_result(made.text)):
            made = self._engine.generate(*arguments, text_calls.grammar(view.tools))
            message = text_calls.parse(made.text)
        usage = Usage(len(prompt), cache_read=first.reused, output=made.tokens)
        seconds = round(time.monotonic() - start, 4)
        return Reply(message or text_calls.malformed(made.text), usage, made.cut_off, seconds)

    @cached_property
    def _weights(self) -> Path:
        import_extra("xllamacpp", "local")
        revision = self.revision or (DEFAULT_REVISION if self.name == DEFAULT_MODEL else None)
        return find_weights(self.name, revision, self.file, self.quantization)

    @cached_property
    def _engine(self) -> Engine:
        return Engine(
            self._weights,
            self.context_limit,
            self.threads,
            self.gpu_layers,
            self.flash_attention,
            self.cache_mb,
        )

    @cached_property
    def _info(self) -> ModelInfo:
        if self.context_limit > (trained := self._engine.trained_context):
            raise BadInput(f"{self.name} was trained on {trained} tokens: set model.context_limit={trained}")
        # A hub file's path holds its commit. The user's own file is known by its bytes.
        weights, name = "/".join(self._weights.parts[-2:]), self.name
        if name.lower().endswith(".gguf"):
            with self._weights.open("rb") as file:
                weights, name = hashlib.file_digest(file, "sha256").hexdigest(), self._weights.stem
        return ModelInfo(name, fingerprint(self, weights), self.context_limit, self.max_output_tokens)

    @cached_property
    def _framing(self) -> dict[str, int]:
        """The template's own tokens: around a turn of each role, and once per request."""

        def size(*roles: str) -> int:
            return len(self._engine.prompt([(role, "") for role in roles]))

        pair = size("system", "user", "assistant", "user") - size("system", "user")
        user = pair // 2
        request = size("system", "user") - 2 * user
        return {"system": user, "user": user, "assistant": pair - user, "request": request}
