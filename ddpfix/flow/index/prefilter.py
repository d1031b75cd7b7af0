"""Searches of a file's bytes that tell whether it is worth parsing. They may say yes in vain, and never no."""

from __future__ import annotations

import keyword
import re
from collections.abc import Iterable
from functools import cache, partial

from ddpfix import libraries
from ddpfix.flow import guesses
from ddpfix.flow.index import markers

_ENDS_IN_CODE = rf"\b(?! +(?!(?:{'|'.join(keyword.kwlist)})\b)[A-Za-z])"
"""In code, no name is followed by another word unless that is a keyword. So prose, as in a licence, is passed over."""
_PROBE_OF_MODULE = r"""hasattr\W[^()]*[.'"]\s*module"""


@cache
def _compiled(ending: str) -> tuple[bytes, re.Pattern[bytes]]:
    return re.split(r"\W", ending)[0].encode(), re.compile((ending + _ENDS_IN_CODE).encode())


def may_use(raw: bytes, ending: str) -> bool:
    """Whether a name, or a string that is one, may end in this pattern, which starts with a literal."""
    literal, pattern = _compiled(ending)
    start = raw.find(literal)  # several times as fast as `re`
    return start >= 0 and pattern.search(raw, start) is not None


def may_have_marker(raw: bytes, own_wrappers: Iterable[str]) -> bool:
    return (
        any(name.rpartition(".")[2].encode() in raw for name in own_wrappers)
        or any(may_use(raw, ending) for ending in (*guesses.LAUNCH_NAME_ENDINGS, _PROBE_OF_MODULE))
        or any(keyword.encode() in raw for keyword in libraries.FACTORY_KEYWORDS)
        or any(_may_import_from(raw, package, names) for package, names in markers.SPELLINGS.items())
    )


def _may_import_from(raw: bytes, package: str, names: Iterable[list[str]]) -> bool:
    if not may_use(raw, package):
        return False
    spells = cache(partial(may_use, raw))
    return any(all(map(spells, parts)) for parts in names)
