"""Where a long line breaks: never inside a name or a flag, unless that alone is longer than a line."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from rich.cells import chop_cells

# Each pattern matches up to a place for a break.
_WORD = re.compile(r"\S+")
WORD_OR_CODE = re.compile(r"(?:`[^`]+`|\S)+")
_BETWEEN_TOKENS = re.compile(r"\S\s|[,(\[{]|[\w)\]](?=\.[^\W\d])")
_AFTER_PUNCTUATION = re.compile(r"[^\w\s`-]")

PROSE = (WORD_OR_CODE, _WORD, _AFTER_PUNCTUATION)
CODE = (_BETWEEN_TOKENS, _AFTER_PUNCTUATION)


def line_spans(text: str, width: int, breaks: Sequence[re.Pattern[str]]) -> Iterator[tuple[int, int]]:
    """The start and end of each line. It ends at the last place that the first of `breaks` to find any allows."""
    start = 0
    while True:
        window = text[start : start + 2 * width]  # reaches past the line, to see what a break would cut
        fitting = max(len((chop_cells(window, width) or [""])[0]), 1)
        if start + fitting >= len(text):
            yield start, len(text)
            return
        ends = ([match.end() for match in each.finditer(window) if match.end() <= fitting] for each in breaks)
        end = start + next((found[-1] for found in ends if found), fitting)
        yield start, end
        start = end
        while breaks is PROSE and text[start : start + 1] == " ":
            start += 1
