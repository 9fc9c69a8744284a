"""The provider behind the proxy, as a `Model` that the meter can call."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import httpx

from context_trials.harness.core.errors import ProviderError, Rejected
from context_trials.harness.core.messages import Message, ToolSpec, View
from context_trials.harness.core.model import ModelInfo, Reply
from context_trials.harness.core.secrets import Secrets
from context_trials.harness.models.api import COUNTING_ONLY, ApiModel
from context_trials.harness.models.provider import find_logged_prices
from context_trials.harness.models.shipped import price_table
from context_trials.harness.models.thinking import is_thinking_bound, keeps_old_thinking
from context_trials.harness.proxy.options import ServeOptions
from context_trials.harness.wire import sse
from context_trials.harness.wire.codec import Codec
from context_trials.harness.wire.content import Json
from context_trials.harness.wire.protocols import CHAT
from context_trials.harness.wire.request import Request

TOKENIZER = ApiModel(name=COUNTING_ONLY)
UNKNOWN_LIMIT = 0


@dataclass(frozen=True)
class ClientCall:
    """One request of the client's. It holds the client's key, so it is dropped when the reply has ended."""

    codec: Codec
    request: Request
    url: httpx.URL  # at the provider
    headers: Mapping[str, str] = field(repr=False)

    def without_secrets(self, text: str) -> str:
        """A provider's error may quote the key."""
        secrets = Secrets()
        secrets.add_from_request([*self.headers.items(), *self.url.params.multi_items()])
        return secrets.blank(text)


class UpstreamModel:
    """Asks for summaries at the client's address and with its key. A turn's reply is handed to it."""

    one_at_a_time = False

    def __init__(self, info: ModelInfo, http: httpx.Client) -> None:
        self.info, self._http = info, http
        self.call: ClientCall | None = None  # while a strategy is at work on it
        self.relayed: Reply | None = None  # while a turn that the client already has is put on the meter

    def prepare(self) -> ModelInfo:
        return self.info

    def count(self, part: Message | ToolSpec | str) -> int:
        return TOKENIZER.count(part)

    def overhead(self, tools: bool) -> int:
        return TOKENIZER.overhead(tools)

    def complete(self, view: View, seed: int) -> Reply:
        if self.relayed:
            return self.relayed
        if self.call is None:
            raise ProviderError("the provider can be asked only while a request of the client's is waiting")
        return self.post(self.call, self._body(self.call, view))

    def post(self, call: ClientCall, body: Json) -> Reply:
        start = time.monotonic()
        if call.codec is CHAT and body.get("stream"):  # or the stream has no token counts
            body = body | {"stream_options": {"include_usage": True}}
        headers = {name: value for name, value in call.headers.items() if name != "idempotency-key"}
        try:
            response = self._http.post(call.url, headers=headers, content=json.dumps(body))
            if not response.is_success:
                text = call.without_secrets(response.text)[:300]
                fault = Rejected if response.status_code == 400 else ProviderError
                raise fault(f"the provider answered {response.status_code}: {text}")
            reply = read_response(call.codec, response.headers, response.content)
        except (httpx.HTTPError, ProviderError) as error:
            raise ProviderError(call.without_secrets(str(error) or type(error).__name__)) from None
        return replace(reply, seconds=round(time.monotonic() - start, 4))

    def _body(self, call: ClientCall, view: View) -> Json:
        """In the client's own manner, which the provider is known to accept."""
        given = call.request.body
        name = self.info.name if "/" in call.request.model else self.info.name.rpartition("/")[2]
        body = call.codec.new_request(name, view, self.info.max_output_tokens)
        if call.request.stream:
            body["stream"] = True
        if call.codec is CHAT and ("max_completion_tokens" in given or call.url.host == "api.openai.com"):
            body["max_completion_tokens"] = body.pop("max_tokens")
        return body


def read_response(codec: Codec, headers: Mapping[str, str], content: bytes) -> Reply:
    """A reply, whole or streamed. Raises `ProviderError` if there is none."""
    if headers.get("content-type", "").startswith(sse.CONTENT_TYPE):
        return codec.read_reply(codec.read_stream(content))
    try:
        body = json.loads(content)
    except ValueError:
        raise ProviderError("the reply is not JSON") from None
    return codec.read_reply(body)


def describe_model(name: str, options: ServeOptions) -> ModelInfo:
    """What litellm's table and the user's settings say of a model that a client names."""
    listed, prices = find_logged_prices(options.price_as or name, options.prices)
    limit = options.context_limit or price_table().get(listed, {}).get("max_input_tokens")
    return ModelInfo(
        name,
        name,
        int(limit or UNKNOWN_LIMIT),
        options.reserved,
        prices,
        estimated_counts=True,
        thinking_bound=is_thinking_bound(name),
        keeps_old_thinking=keeps_old_thinking(name),
    )
