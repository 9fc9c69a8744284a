"""A message's content, which all three protocols write as a string or as a list of typed parts."""

import json
from collections.abc import Sequence
from typing import Any

from context_trials.harness.core.settings import digest

Json = dict[str, Any]

TEXT_TYPES = ("text", "input_text", "output_text")
IMAGE_TYPES = ("image", "image_url", "input_image", "computer_screenshot")
IMAGE_TOKENS = 1600  # about what providers charge for a full-size image
BINARY_CHARS_PER_TOKEN = 40  # a rough figure for a PDF or a sound in base64
CHARS_PER_TOKEN = 4


def as_parts(content: str | Sequence[Json] | None, text_type: str = "text") -> list[Json]:
    if isinstance(content, str):
        return [{"type": text_type, "text": content}]
    return list(content or ())


def read_content(content: str | Sequence[Json] | None) -> tuple[str, int]:
    """The text that a strategy sees, and an estimate of the tokens that are not in that text.

    A part that is not text, such as an image, stands in the text as its type and a hash. Cache marks make
    no difference, and a string reads the same as one text part.
    """
    lines, media_tokens = [], 0
    for part in as_parts(content):
        if is_text(part):
            lines.append(part["text"])
        else:
            data = json.dumps(without_cache_mark(part), sort_keys=True)
            lines.append(f"[{part.get('type')} {digest(data)[:8]}]")
            media_tokens += _estimate_tokens(part, len(data))
    return "\n".join(lines), media_tokens


def with_text(content: str | Sequence[Json] | None, text: str, text_type: str = "text") -> str | list[Json]:
    """`text` in place of the whole content, in the same shape and with the same cache mark."""
    if content is None or isinstance(content, str):
        return text
    part = {"type": text_type, "text": text}
    for old in content:
        if "cache_control" in old:
            part["cache_control"] = old["cache_control"]
    return [part]


def with_text_added(content: str | Sequence[Json] | None, text: str) -> str | list[Json]:
    if not content:
        return text.lstrip()
    if isinstance(content, str):
        return content + text
    return [*content, {"type": "text", "text": text.lstrip()}]


def is_text(part: Json) -> bool:
    return part.get("type", "text") in TEXT_TYPES and "text" in part


def without_cache_mark(part: Json) -> Json:
    return {name: value for name, value in part.items() if name != "cache_control"}


def with_lost_mark_at_end(history: list[Json], given: Sequence[Json]) -> list[Json]:
    """If `history` has lost a cache mark of `given`, its last message gets the last of them.

    Claude looks for a cached prefix only before a mark, and clients mark their newest message.
    """
    marks = _cache_marks(given)
    if len(_cache_marks(history)) >= len(marks):
        return history
    end = max(place for place, item in enumerate(history) if item.get("content"))
    *parts, last = as_parts(history[end]["content"])
    marked = history[end] | {"content": [*parts, last | {"cache_control": marks[-1]}]}
    return [*history[:end], marked, *history[end + 1 :]]


def _cache_marks(history: Sequence[Json]) -> list[Json]:
    places = (place for item in history for place in (*as_parts(item.get("content")), item))
    return [place["cache_control"] for place in places if place.get("cache_control")]


def _estimate_tokens(part: Json, chars: int) -> int:
    if part.get("type") in IMAGE_TYPES:
        return IMAGE_TOKENS
    source = part.get("source")
    encoded = isinstance(source, dict) and source.get("type") == "base64"
    if encoded or part.get("type") in ("file", "input_file", "input_audio"):
        return max(IMAGE_TOKENS, chars // BINARY_CHARS_PER_TOKEN)
    return chars // CHARS_PER_TOKEN
