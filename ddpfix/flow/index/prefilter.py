"""Searches of a file's bytes that tell whether it is worth parsing. They may say yes in vain, and never no."""

from __future__ import annotations

import keyword
import re
from functools import cache

_ENDS_IN_CODE = rf"\b(?! +(?!(?:{'|'.join(keyword.kwlist)})\b)[A-Za-z])"
"""In code, no name is followed by another word unless that is a keyword. So prose, as in a licence, is passed over."""


@cache
def _compiled(ending: str) -> tuple[bytes, re.Pattern[bytes]]:
    return re.split(r"\W", ending)[0].encode(), re.compile((ending + _ENDS_IN_CODE).encode())


def may_use(raw: bytes, ending: str) -> bool:
    """Whether a name, or a string that is one, may end in this pattern, which starts with a literal."""
    literal, pattern = _compiled(ending)
    start = raw.find(literal)  # several times as fast as `re`
    return start >= 0 and pattern.search(raw, start) is not None
