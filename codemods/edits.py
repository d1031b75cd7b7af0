"""Edits as plain data, so that describing one does not import libcst."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

HOLE = "__kept__"
CELL_SEPARATOR = "# %%"
"""Starts a comment that divides a file. No edit moves one, and no guard reaches across one."""
CELL_MARK = f"{CELL_SEPARATOR} <ddpfix cell>"
"""The separator that opens a notebook's cell. Space above it would be the end of the cell before."""


class Span(NamedTuple):
    """Where a node is, as `ast` tells it: lines count from 1, and columns are UTF-8 bytes from 0."""

    line: int
    column: int
    end_line: int
    end_column: int


@dataclass(frozen=True)
class Rewrite:
    """Replace an expression by `template`, in which `HOLE` stands for the expression at `kept`.

    `kept` is the target itself, or an expression inside it. Parentheses are added where the place needs them.
    """

    target: Span
    template: str
    kept: Span | None = None


@dataclass(frozen=True)
class AddArgument:
    """Put an argument, such as `exist_ok=True`, after the last one of a call; a positional one, before the keywords."""

    call: Span
    code: str


@dataclass(frozen=True)
class Guard:
    """Put a statement under `if condition:`. Neighbours with the same condition share one `if`."""

    statement: Span
    condition: str
    otherwise: str = ""
    """Statements for its `else`."""


@dataclass(frozen=True)
class Hoist:
    """Move a statement, with its comments, above an earlier one in the same block."""

    statement: Span
    above: Span


@dataclass(frozen=True)
class Unnest:
    """Move one of the first statements of an `if` above it, or one of the last below it."""

    statement: Span
    branch: Span


@dataclass(frozen=True)
class Insert:
    """Put statements before another, at its indentation."""

    before: Span
    code: str


@dataclass(frozen=True)
class AddImport:
    """Add an import statement to those at the top of the file."""

    code: str
    beside: str = ""
    """A package whose imports it joins, if the file has none of its own package."""


@dataclass(frozen=True)
class AddHelper:
    """Define a function or a variable below the imports at the top of the file."""

    code: str


@dataclass(frozen=True)
class CreateModule:
    """Make a new file with this code. Several fixes may hold the same creation, and other edits may add to it.

    It takes the indentation and quotes of a file that the fix edits, and the line ends of the files around it.
    """

    code: str


Edit = Rewrite | AddArgument | Guard | Hoist | Unnest | Insert | AddImport | AddHelper | CreateModule


def spans_of(edit: Edit) -> tuple[Span, ...]:
    """The places that an edit names."""
    match edit:
        case Rewrite(span) | AddArgument(span) | Guard(span) | Insert(span):
            return (span,)
        case Hoist(statement, above) | Unnest(statement, above):
            return statement, above
    return ()
