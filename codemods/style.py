"""Making new code look as if the file's author wrote it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import cast

import libcst as cst

from codemods.errors import EditError
from codemods.tables import TABLE_MARK

Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement


@dataclass(frozen=True)
class Style:
    indent: str
    quote: str
    long_quote: str

    @classmethod
    def of(cls, module: cst.Module, nodes: Collection[cst.CSTNode]) -> Style:
        """The commonest of each in the file."""
        indents = Counter(node.indent or module.default_indent for node in nodes if isinstance(node, cst.IndentedBlock))
        strings = (node for node in nodes if isinstance(node, cst.SimpleString | cst.FormattedString))
        quotes = Counter(node.quote for node in strings if not getattr(node, "value", "").startswith(TABLE_MARK))
        return cls(
            max(indents, key=indents.__getitem__, default=module.default_indent),
            "'" if quotes["'"] > quotes['"'] else '"',
            "'''" if quotes["'''"] > quotes['"""'] else '"""',
        )

    def module(self, code: str) -> cst.Module:
        """Parse code that has double quotes and indents of four spaces."""
        code = re.sub(r"(?m)^(?:    )+", lambda indent: self.indent * (len(indent[0]) // 4), code.strip("\n"))
        try:
            return cst.parse_module(code + "\n").visit(_Restyle(self))
        except cst.ParserSyntaxError:
            raise EditError(f"the new code is not Python: {code!r}") from None

    def statements(self, code: str) -> list[Statement]:
        module = self.module(code)
        return [
            node if index else node.with_changes(leading_lines=module.header) for index, node in enumerate(module.body)
        ]

    def expression(self, code: str) -> cst.BaseExpression:
        try:
            return cast(cst.BaseExpression, cst.parse_expression(code).visit(_Restyle(self)))
        except cst.ParserSyntaxError:
            raise EditError(f"the new code is not an expression: {code!r}") from None


class _Restyle(cst.CSTTransformer):
    def __init__(self, style: Style) -> None:
        self._style = style

    def leave_IndentedBlock(self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock) -> cst.BaseSuite:
        return updated_node.with_changes(indent=self._style.indent)

    def visit_FormattedString(self, node: cst.FormattedString) -> bool:
        return False  # the strings inside must go on differing from the one around them

    def leave_SimpleString(self, original_node: cst.SimpleString, updated_node: cst.SimpleString) -> cst.SimpleString:
        quote = self._style.quote if len(updated_node.quote) == 1 else self._style.long_quote
        if quote[0] in updated_node.raw_value:
            return updated_node
        prefix = updated_node.value[: len(updated_node.prefix)]
        return updated_node.with_changes(value=f"{prefix}{quote}{updated_node.raw_value}{quote}")
