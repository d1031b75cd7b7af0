"""`Unnest`: move the first or the last statements of an `if` out of it."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

import libcst as cst

from codemods.entries import Entry
from codemods.errors import EditError


def unnest(entry: Entry, moved: Sequence[bool]) -> list[Entry]:
    """The `if`, with the statements that are `moved` above or below it. One that is left empty goes."""
    branch = cst.ensure_type(entry.statement, cst.If)
    block = cst.ensure_type(branch.body, cst.IndentedBlock)
    body = [
        Entry.of(line) for line in block.body if isinstance(line, cst.SimpleStatementLine | cst.BaseCompoundStatement)
    ]
    above = len(list(takewhile(bool, moved)))
    below = len(list(takewhile(bool, reversed(moved[above:]))))
    if above + below != sum(moved) or branch.orelse:
        raise EditError("only the first and the last statements can leave an `if`, and only one without `else`")
    first, kept, last = body[:above], body[above : len(body) - below], body[len(body) - below :]
    if first:
        first[0].gap, entry.gap = [*entry.gap, *first[0].gap], []
    if not kept:
        header = [cst.EmptyLine(comment=block.header.comment)] if block.header.comment else []
        first[0].comments = [*entry.comments, *header, *first[0].comments, *block.footer]
        return first
    if first and not any(line.comment for line in kept[0].gap):
        entry.gap, kept[0].gap = kept[0].gap, []
    entry.statement = branch.with_changes(body=block.with_changes(body=[one.joined() for one in kept]))
    return [*first, entry, *last]
