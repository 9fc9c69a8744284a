"""litellm and its HTTP clients, set up without changing the program that we run in."""

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from context_trials.harness.core.extras import temporary_environ

# The providers for which litellm accepts an `HTTPHandler`. For the others it keeps a pool of 100 connections.
HANDLER_PROVIDERS = re.compile(
    "anthropic|bedrock|deepseek|fireworks_ai|gemini|groq|hosted_vllm|mistral|ollama.*|openrouter|together_ai"
    "|vertex_ai.*|xai"
)
# pydantic's warnings about litellm's own types.
NOISE = re.compile(".*(`ReadOnly` qualifier|protected namespace|instance is deprecated|serializer warnings)")
changing_environment = threading.RLock()  # held while a variable is set for an import


@cache
def litellm() -> Any:
    """The module, imported offline and without loading `.env`. A host that imported it keeps its settings."""
    with changing_environment:
        configured_by_host = "litellm" in sys.modules
        offline = temporary_environ(LITELLM_OFFLINE_MODE="true", LITELLM_MODE="PRODUCTION")
        with offline, warnings.catch_warnings():
            import litellm.litellm_core_utils.default_encoding  # left to a call, it sets a variable for good
            from litellm.anthropic_beta_headers_manager import reload_beta_headers_config

            if not configured_by_host:
                reload_beta_headers_config()  # or the first call to Claude would download it
                litellm.suppress_debug_info = litellm.disable_hf_tokenizer_download = True
    return litellm


@contextmanager
def quiet_warnings() -> Iterator[None]:
    """Ignore `NOISE` during the block. `catch_warnings` would do, but it is not safe in threads."""
    filters: Any = warnings.filters
    entry = ("ignore", NOISE, Warning, None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        with suppress(ValueError):  # the host has reset its filters
            filters.remove(entry)


class Connection:
    """One thread's HTTP client for one model. A shared client would queue calls beyond the first 100."""

    def __init__(self, provider: str, request: Mapping[str, Any]) -> None:
        self.last_response: Any = None
        self.handler = litellm().HTTPHandler(timeout=request["timeout"], ssl_verify=request.get("ssl_verify"))
        self.handler.client.event_hooks["response"].append(self._received)
        self.chat_client = self.handler if HANDLER_PROVIDERS.fullmatch(provider) else None
        if provider == "openai":
            self.chat_client = self._openai_client(request)

    def completion(self, request: Mapping[str, Any], responses_api: bool) -> Any:
        self.last_response = None
        client = self.handler if responses_api else self.chat_client
        if "input" not in request:
            return litellm().completion(**{"client": client, **request})
        # litellm's translation to Responses cannot pass an item on, so we replace the `input` that it wrote.
        arguments, post = dict(request), self.handler.post
        items = arguments.pop("input")
        self.handler.post = lambda json, **rest: post(json={**json, "input": items}, **rest)
        try:
            return litellm().completion(**{**arguments, "client": self.handler})
        finally:
            del self.handler.post

    def compact(self, request: Mapping[str, Any]) -> None:
        """OpenAI's /responses/compact. Its answer is in `last_body`."""
        self.last_response = None
        litellm().compact_responses(**{"client": self.handler, **request})

    def last_body(self) -> Mapping[str, Any]:
        """The provider's own JSON. litellm's translation of it loses some reasons for stopping."""
        try:
            body = self.last_response.json() if self.last_response else {}
        except (ValueError, RuntimeError):  # it is not JSON, or the connection broke before its end
            return {}
        return body if isinstance(body, dict) else {}

    def _received(self, response: Any) -> None:
        self.last_response = response
        # Pricing a reply is a third of litellm's work, and we do our own. It skips that where a gateway has
        # stated a cost above zero, so we state one, unless the host program has a use for litellm's figure.
        module = litellm()
        if not (module.callbacks or module.success_callback or module.max_budget):
            response.headers.setdefault("x-litellm-response-cost", "1e-12")

    def _openai_client(self, request: Mapping[str, Any]) -> Any:
        """litellm uses a given SDK client as it is, so we look up the key and address in litellm's order."""
        import openai

        module, variable = litellm(), os.environ.get
        key = request.get("api_key") or module.api_key or module.openai_key or variable("OPENAI_API_KEY")
        address = request.get("base_url") or request.get("api_base") or module.api_base
        address = address or variable("OPENAI_BASE_URL") or variable("OPENAI_API_BASE") or None
        return openai.OpenAI(api_key=key, base_url=address, http_client=self.handler.client) if key else None
