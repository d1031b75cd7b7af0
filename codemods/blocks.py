"""The transformer for the edits that rearrange a block: `Hoist`, `Unnest`, `Insert` and `Guard`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import libcst as cst

from codemods.edits import Edit, Guard, Hoist, Insert, Unnest
from codemods.entries import Entry, Lines, split_off_comments
from codemods.errors import EditError
from codemods.guard import guard, outermost_first
from codemods.hoist import hoist
from codemods.insert import insert
from codemods.parsed import Parsed
from codemods.style import Statement
from codemods.unnest import unnest


class BlockEditor(cst.CSTTransformer):
    def __init__(self, parsed: Parsed, edits: Iterable[Edit]) -> None:
        self._style, self._default_indent = parsed.style, parsed.module.default_indent
        self._conditions: dict[cst.CSTNode, list[str]] = defaultdict(list)
        self._codes: dict[cst.CSTNode, list[str]] = defaultdict(list)
        self._anchors: dict[cst.CSTNode, cst.CSTNode] = {}
        self._fallbacks: dict[cst.CSTNode, str] = {}
        self._unnested: dict[cst.CSTNode, set[cst.CSTNode]] = defaultdict(set)
        for edit in edits:
            if isinstance(edit, Guard):
                self._conditions[parsed.statement_at(edit.statement)].append(edit.condition)
                if edit.otherwise:
                    self._fallbacks[parsed.statement_at(edit.statement)] = edit.otherwise
            elif isinstance(edit, Unnest):
                self._unnested[parsed.statement_at(edit.branch)].add(parsed.statement_at(edit.statement))
            elif isinstance(edit, Insert):
                self._codes[parsed.statement_at(edit.before)].append(edit.code)
            elif isinstance(edit, Hoist):
                anchor = parsed.statement_at(edit.above)
                if self._anchors.setdefault(parsed.statement_at(edit.statement), anchor) is not anchor:
                    raise EditError(f"two edits move the statement on line {edit.statement.line} to different places")
        self._targets = {*self._conditions, *self._codes, *self._unnested, *self._anchors, *self._anchors.values()}

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        if not self._concerns(original_node.body):
            return updated_node
        # libcst counts the first statement's comments to the file's header.
        header, comments = split_off_comments(updated_node.header)
        first, *others = updated_node.body
        statements = [first.with_changes(leading_lines=comments), *others]
        body, footer = self._edit(original_node.body, statements, updated_node.footer, self._style.indent)
        return updated_node.with_changes(header=header, body=body, footer=footer)

    def leave_IndentedBlock(self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock) -> cst.BaseSuite:
        if not self._concerns(original_node.body):
            return updated_node
        indent = updated_node.indent or self._default_indent
        body, footer = self._edit(original_node.body, updated_node.body, updated_node.footer, indent)
        return updated_node.with_changes(body=body, footer=footer)

    def leave_SimpleStatementSuite(
        self, original_node: cst.SimpleStatementSuite, updated_node: cst.SimpleStatementSuite
    ) -> cst.BaseSuite:
        """The statements on the line of their `if x:` get a block of their own."""
        if self._targets.isdisjoint(original_node.body):
            return updated_node
        original = cst.SimpleStatementLine(original_node.body)
        line = cst.SimpleStatementLine(updated_node.body, trailing_whitespace=updated_node.trailing_whitespace)
        return cst.IndentedBlock(self._edit([original], [line], [], self._style.indent)[0], indent=self._style.indent)

    def _concerns(self, body: Sequence[cst.CSTNode]) -> bool:
        return any(not self._targets.isdisjoint(_parts(statement)) for statement in body)

    def _edit(
        self,
        originals: Sequence[cst.CSTNode],
        statements: Sequence[cst.CSTNode],
        footer: Sequence[cst.EmptyLine],
        indent: str,
    ) -> tuple[list[Statement], Lines]:
        style = replace(self._style, indent=indent)
        block = [entry for pair in zip(originals, statements, strict=True) for entry in self._entries(*pair)]
        for entry in block:
            if entry.original is not None:
                entry.conditions = outermost_first(self._conditions.get(entry.original, ()))
            if entry.original in self._fallbacks:
                entry.otherwise = style.statements(self._fallbacks[entry.original])
        footer = list(footer)
        hoist(block, footer, self._anchors)
        insert(block, self._codes, style)
        return [entry.joined() for entry in guard(block, style)], footer

    def _entries(self, original: cst.CSTNode, statement: cst.CSTNode) -> list[Entry]:
        """One entry; but statements between semicolons get a line each, if one of them is a target."""
        assert isinstance(statement, Statement)
        parts = _parts(original)
        if isinstance(original, cst.If) and (moved := self._unnested.get(original)):
            return unnest(
                Entry.of(statement, original), [not moved.isdisjoint(_parts(one)) for one in original.body.body]
            )
        if not isinstance(statement, cst.SimpleStatementLine) or len(parts) == 1 or self._targets.isdisjoint(parts):
            return [Entry.of(statement, parts[0])]
        lines = [
            cst.SimpleStatementLine([part.with_changes(semicolon=cst.MaybeSentinel.DEFAULT)]) for part in statement.body
        ]
        lines[0] = lines[0].with_changes(leading_lines=statement.leading_lines)
        lines[-1] = lines[-1].with_changes(trailing_whitespace=statement.trailing_whitespace)
        return [Entry.of(line, part) for line, part in zip(lines, parts, strict=True)]


def _parts(statement: cst.CSTNode) -> Sequence[cst.CSTNode]:
    """What `ast` would call statements."""
    return statement.body if isinstance(statement, cst.SimpleStatementLine) else [statement]
