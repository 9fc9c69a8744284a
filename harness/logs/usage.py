"""The usage of a logged call, from a provider's `usage` object or from an agent's own counts."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

from context_trials.harness.core.pricing import Usage
from context_trials.harness.logs.log import COMPACTION, OTHER_CALLS, Recorded
from context_trials.harness.wire.usage import read_iterations, read_usage, shows_cache


def read_calls(raw: Mapping[str, Any] | None, model: str, **fields: Any) -> list[Recorded]:
    """What a provider's `usage` stands for. The last is the call that gave the reply."""
    *others, last = read_iterations(raw)
    side_fields = {**fields, "usd": 0.0} if fields.get("usd") else fields  # a stated cost covers them all
    side = []
    for counts, usage in others:
        purpose = COMPACTION if counts.get("type") == "compaction" else OTHER_CALLS
        side.append(_recorded(counts, usage, model, purpose=purpose, **side_fields))
    return [*side, _recorded(*last, model, **fields)]


def _recorded(counts: Mapping[str, Any], usage: Usage, model: Any, **fields: Any) -> Recorded:
    name = str(counts.get("model") or model or "")
    return Recorded(usage if usage.input else None, model=name, shows_cache=shows_cache(counts), **fields)


def counted_call(
    model: Any, input: Any, read: Any, written: Any, output: Any, usd: Any = None, **fields: Any
) -> Recorded:
    """From an agent's own names for the counts. `input` is the whole prompt."""
    details = {"cached_tokens": read, "cache_write_tokens": written}
    raw = {"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": details}
    return _recorded(raw, read_usage(raw), model, usd=float(usd) if usd else None, **fields)


def split(total: int, weights: Sequence[int]) -> list[int]:
    """Whole numbers in these proportions, which add up to `total`."""
    ends = list(accumulate(weights, initial=0))
    return [total * end // ends[-1] - total * start // ends[-1] for start, end in pairwise(ends)]
