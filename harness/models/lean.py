"""Call litellm without the waste and the queues that it has by default. The requests stay the same."""

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from datetime import datetime
from functools import cache
from typing import Any

from context_trials.harness.models.provider import litellm

_sparing = ContextVar("sparing", default=False)


def completion(request: Mapping[str, Any]) -> Any:
    """litellm prices and logs each reply for its callbacks. With none set, we spare that work."""
    if litellm().callbacks or litellm().success_callback:
        return litellm().completion(**request)
    log = _unkept()(request["model"], request["messages"], False, "completion", datetime.now(), "", "")
    before = _sparing.set(True)
    try:
        return litellm().completion(**request, litellm_logging_obj=log)
    finally:
        _sparing.reset(before)


@cache
def trim() -> None:
    """Once, before threads call. The names are litellm's own, and a release without them still works."""
    module = litellm()
    with suppress(ImportError, AttributeError):
        from litellm._service_logger import ServiceLogging
        from litellm.llms.custom_httpx.http_handler import HTTPHandler
        from litellm.llms.openai.common_utils import BaseOpenAILLM

        HTTPHandler.create_client = _per_thread(HTTPHandler.create_client)
        openai = _per_thread(BaseOpenAILLM._get_sync_http_client)
        BaseOpenAILLM._get_sync_http_client = staticmethod(lambda: module.client_session or openai())
        # It starts an event loop after every call, even when no service is listening.
        hook = ServiceLogging.service_success_hook
        ServiceLogging.service_success_hook = lambda *a, **k: module.service_callback and hook(*a, **k)
    with suppress(ImportError, AttributeError):
        from litellm.responses import bridge_check

        _spare(module.utils, "update_response_metadata", _nothing)  # timings that we do not read
        _spare(module.main, "_history_without_unanswered_tool_search_calls", _nothing)  # we leave none
        _spare(bridge_check, "get_model_info_helper", _looked_up_once(bridge_check.get_model_info_helper))


def _spare(owner: object, name: str, instead: Callable[..., Any]) -> None:
    """For our calls only. The program that we run in may call litellm too."""
    work = getattr(owner, name)
    setattr(owner, name, lambda *a, **k: (instead if _sparing.get() else work)(*a, **k))


def _nothing(*_: object, **__: object) -> None: ...


def _looked_up_once(look_up: Callable[..., Any]) -> Callable[..., Any]:
    """Twice in every call, litellm searches its table for the model. A miss counts as an empty entry."""

    @cache
    def entry(**names: object) -> Any:
        with suppress(Exception):
            return look_up(**names)
        return {}

    return lambda **names: dict(entry(**names))


def _per_thread(make: Callable[..., Any]) -> Callable[..., Any]:
    """One shared httpx client holds calls in flight to 100, and reconnects for all but 20 of them."""

    def make_shared(*settings: object) -> Any:
        shared, own = make(*settings), threading.local()

        def send(*arguments: object, **options: object) -> Any:
            if not hasattr(own, "client"):
                own.client = make(*settings)
            return own.client.send(*arguments, **options)

        shared.send = send
        return shared

    return make_shared


@cache
def _unkept() -> Any:
    from litellm.litellm_core_utils.litellm_logging import Logging

    spared = ("success_handler", "claim_sync_success_log", "response_cost_calculator")
    return type("Unkept", (Logging,), dict.fromkeys(spared, _nothing))
