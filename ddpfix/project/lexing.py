"""Where the strings and comments are, in text that the running Python's tokenizer may be too old for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = r"""(?P<comment>\#[^\n]*)|(?P<prefix>(?<!\w)[rRbBuUfFtT]{1,2})?(?P<quote>'''|\"\"\"|'|")"""
_IN_CODE = re.compile(_OPENING)
_IN_FIELD = re.compile(_OPENING + r"|[()\[\]{}:]|[=!<>]=|[=!]")
_IN_TEXT = re.compile(r"""\\N\{[\w -]*\}|\\[^{}]|\{\{|[{}'"\n]""")
_IN_RAW_TEXT = re.compile(r"""\\[^{}]|\{\{|[{}'"\n]""")


class Literal(NamedTuple):
    """A string or a comment."""

    start: int
    end: int
    is_comment: bool
    fields: list[tuple[int, int]]
    """Where an f-string's expressions start and end."""


def literals(text: str) -> Iterator[Literal]:
    """The outermost strings and comments. A string that is left open ends where Python would give up on it."""
    position = 0
    while opening := _IN_CODE.search(text, position):
        literal = _literal_at(text, opening)
        position = literal.end
        yield literal


def mask_literals(text: str) -> str:
    """`text` with each character of a string turned into `$`, and of a comment into a space."""
    pieces, position = [], 0
    for start, end, is_comment, _ in literals(text):
        pieces += [text[position:start], (" " if is_comment else "$") * (end - start)]
        position = end
    return "".join(pieces) + text[position:]


def _literal_at(text: str, opening: re.Match[str]) -> Literal:
    fields: list[tuple[int, int]] = []
    if opening["comment"]:
        return Literal(opening.start(), opening.end(), True, fields)
    prefix, quote, position = (opening["prefix"] or "").lower(), opening["quote"], opening.end()
    is_formatted = "f" in prefix or "t" in prefix
    marks = _IN_TEXT if is_formatted and "r" not in prefix else _IN_RAW_TEXT
    while mark := marks.search(text, position):
        position = mark.end()
        if text.startswith(quote, mark.start()):
            return Literal(opening.start(), mark.start() + len(quote), False, fields)
        if mark[0] == "\n" and len(quote) == 1:
            return Literal(opening.start(), mark.start(), False, fields)
        if mark[0] == "{" and is_formatted:
            position = _skip_field(text, position, fields)
    return Literal(opening.start(), len(text), False, fields)


def _skip_field(text: str, start: int, fields: list[tuple[int, int]]) -> int:
    """Note the expression at `start`, and those in its format; return the place after the closing brace."""
    position = _expression_end(text, start)
    fields.append((start, position))
    while position < len(text) and text[position] != "}":
        position = _skip_field(text, position + 1, fields) if text[position] == "{" else position + 1
    return position + 1


def _expression_end(text: str, position: int) -> int:
    depth = 0
    while mark := _IN_FIELD.search(text, position):
        position = mark.end()
        if mark["comment"] or mark["quote"]:
            position = _literal_at(text, mark).end
        elif depth == 0 and mark[0] in ("}", ":", "=", "!"):
            return mark.start()
        else:
            depth += (mark[0] in ("(", "[", "{")) - (mark[0] in (")", "]", "}"))
    return len(text)
