"""A block's statements while they are being rearranged, and the lines of comment and space between them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

import libcst as cst

from codemods.edits import CELL_MARK, CELL_SEPARATOR
from codemods.style import Statement

BLANK = cst.EmptyLine(indent=False)
_FOR_THE_WHOLE_FILE = re.compile(r"#!|#.*coding[:=]|#\s*ddpfix:\s*ignore-file")

Lines = list[cst.EmptyLine]


@dataclass(eq=False)
class Entry:
    """A statement with what stands above it: first a gap, then the comments that belong to it."""

    statement: Statement
    gap: Lines
    comments: Lines
    original: cst.CSTNode | None = None
    conditions: list[str] = field(default_factory=list)
    """Those that it is still to be put under, outermost first."""
    otherwise: list[Statement] = field(default_factory=list)
    """What takes its place where the last of them does not hold."""

    @classmethod
    def of(cls, statement: Statement, original: cst.CSTNode | None = None) -> Entry:
        return cls(statement, *split_off_comments(statement.leading_lines), original)

    def joined(self) -> Statement:
        return self.statement.with_changes(leading_lines=[*self.gap, *self.comments])


def split_off_comments(lines: Sequence[cst.EmptyLine]) -> tuple[Lines, Lines]:
    """The gap, and the run of comments that touches the statement below."""
    start = len(lines)
    while start and (comment := lines[start - 1].comment):
        if comment.value.startswith(CELL_SEPARATOR) or _FOR_THE_WHOLE_FILE.match(comment.value):
            break
        start -= 1
    return list(lines[:start]), list(lines[start:])


def has_cell_separator(lines: Sequence[cst.EmptyLine]) -> bool:
    return any(line.comment and line.comment.value.startswith(CELL_SEPARATOR) for line in lines)


def split_off_blanks(lines: Sequence[cst.EmptyLine]) -> tuple[Lines, Lines]:
    """The blank lines at the start, and the rest."""
    count = next((index for index, line in enumerate(lines) if line.comment), len(lines))
    return list(lines[:count]), list(lines[count:])


def spaced(statement: Statement, blanks: int) -> Statement:
    """With at least so many blank lines above it, unless it opens a notebook's cell."""
    have, rest = split_off_blanks(statement.leading_lines)
    if rest and rest[0].comment and rest[0].comment.value == CELL_MARK:
        return statement
    return statement.with_changes(leading_lines=[*[BLANK] * (blanks - len(have)), *have, *rest])


def insert_above(anchor: Entry, entries: Sequence[Entry], block: list[Entry], *, apart: bool) -> None:
    """Put statements between `anchor`'s gap and its comments. With `apart`, a blank line follows them."""
    blanks = split_off_blanks(anchor.gap[::-1])[0]
    entries[0].gap, anchor.gap = anchor.gap, []
    if isinstance(anchor.statement, cst.FunctionDef | cst.ClassDef) or (apart and blanks):
        anchor.gap = [BLANK] * max(len(blanks), 1)
    elif apart and (anchor.comments or entries[0].comments):
        anchor.gap = [BLANK]
    index = block.index(anchor)
    block[index:index] = entries
