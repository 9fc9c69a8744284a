"""Whether a text holds an expected word, phrase or number."""

import re
import unicodedata
from collections.abc import Collection

# A word character, except in Thai, Japanese and Chinese, which are written without spaces.
_WORD = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
# Between thousands: a comma, LaTeX's comma, an apostrophe, or a space that does not break.
_SEPARATOR = r"(?:,|\{,\}|['\u00a0\u2009\u202f])"
_GROUPED = re.compile(rf"(?<!\d)(?<!\d[.,])[1-9]\d{{0,2}}(?:{_SEPARATOR}\d{{3}})+(?!\d|,\d)")
# What may not stand before a number: a decimal point, or a minus sign. The hyphen in 10-20 or T-20 is none.
_BEFORE_NUMBER = r"(?<!\d\.)(?<!\s\.)(?<!^\.)(?<!(?<![\w-])-)(?<!(?<![\w-])-[$€£])"


def mentions(text: str, phrase: str) -> bool:
    """Whether `phrase` is in `text` as a whole word or phrase, in any letter case, spacing and quote style.

    A number must be the whole number: 4711 is in "4,711", and is not in "-4711" or "4711.5".
    """
    words = _normalised(phrase).split()
    if not words:
        return False
    first, last = words[0], words[-1][-1]
    pattern, text = r"\s+".join(map(re.escape, words)), _normalised(text)
    word = r"\w" if text.isascii() else _WORD  # the same there, and far quicker to compile
    if re.match(rf"{_WORD}|-\d", first):
        pattern = rf"(?<!{word}){pattern}"
    if first[0].isdigit():
        pattern = _BEFORE_NUMBER + pattern
    if re.match(_WORD, last):
        pattern += rf"(?!{word})"
    if words[-1].lstrip("-$€£").isdigit():
        pattern += r"(?!\.(?!0+(?!\.?\d))\d)"  # 4711.00 is 4711
    elif last.isdigit():
        pattern += r"(?!\.\d)"
    return re.search(pattern, text) is not None


def numbers_among(text: str, numbers: Collection[str]) -> list[str]:
    """Those of the whole `numbers` that stand in the text."""
    return sorted(set(re.findall(r"\d+", _normalised(text))).intersection(numbers))


def _normalised(text: str) -> str:
    # Spreadsheets and models both curl quotes, and macOS stores an accent apart from its letter.
    text = unicodedata.normalize("NFC", text).casefold()
    text = re.sub("[\u201c\u201d]", '"', re.sub("[\u2018\u2019]", "'", text))
    text = re.sub(r"\u2212|\u2013(?=\d)", "-", text)
    return _GROUPED.sub(lambda number: re.sub(r"\D", "", number[0]), text)
