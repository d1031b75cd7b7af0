"""Which words of a changed line are the change."""

from __future__ import annotations

import re
from collections.abc import Sequence
from difflib import SequenceMatcher

from ddpfix.report.listing import Mark

_WORD = re.compile(r"\w+|\S")
_ALIKE = 0.5


def changed_words(old: Sequence[str], new: Sequence[str]) -> tuple[list[list[Mark]], list[list[Mark]]]:
    """The marks for each old line and each new one. A line that has no likeness on the other side gets none."""
    old_marks: list[list[Mark]] = [[] for _ in old]
    new_marks: list[list[Mark]] = [[] for _ in new]
    first_free = 0
    for index, line in enumerate(old):
        window = range(first_free, min(first_free + 40, len(new)))
        matchers = {other: SequenceMatcher(None, _WORD.findall(line), _WORD.findall(new[other])) for other in window}
        best = max(matchers, key=lambda other: matchers[other].ratio(), default=None)
        if best is None or not line.strip() or matchers[best].ratio() < _ALIKE:
            continue
        for kind, old_start, old_end, new_start, new_end in matchers[best].get_opcodes():
            if kind != "equal":
                old_marks[index] += _mark(line, old_start, old_end)
                new_marks[best] += _mark(new[best], new_start, new_end)
        first_free = best + 1
    return old_marks, new_marks


def _mark(line: str, first_word: int, end_word: int) -> list[Mark]:
    words = list(_WORD.finditer(line))[first_word:end_word]
    return [(words[0].start(), words[-1].end())] if words else []
