"""A text as libcst sees it, with the means to find the nodes that `ast` positions point at."""

from __future__ import annotations

from functools import cached_property

import libcst as cst
from libcst.metadata import CodePosition, MetadataWrapper, PositionProvider

from codemods.edits import Span
from codemods.errors import EditError
from codemods.roundtrip import RoundTrip
from codemods.style import Style


class Parsed:
    def __init__(self, text: str) -> None:
        try:
            # libcst takes a backslash before the last line end for a continuation, even in a comment.
            self.module = cst.parse_module(text).with_changes(has_trailing_newline=text.endswith("\n"))
        except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
            raise EditError(f"libcst cannot parse the file: {str(error).splitlines()[0]}") from None
        self.places = MetadataWrapper(self.module, unsafe_skip_copy=True).resolve(PositionProvider)
        self.style = Style.of(self.module, self.places)
        self._round_trip = RoundTrip(text, self.module.code)

    def expression_at(self, span: Span) -> cst.BaseExpression:
        place = self._position(span.line, span.column), self._position(span.end_line, span.end_column)
        if place not in self._expressions:
            raise EditError(f"no expression is at line {span.line}, column {span.column}")
        return self._expressions[place]

    def statement_at(self, span: Span) -> cst.CSTNode:
        """A compound statement, or one of the small statements on a line."""
        start = self._position(span.line, span.column)
        if start not in self._statements:
            raise EditError(f"no statement is at line {span.line}, column {span.column}")
        return self._statements[start]

    def print(self, module: cst.Module) -> str:
        """The code of an edited module, with what libcst dropped put back."""
        return self._round_trip.restore(module.code)

    def _position(self, line: int, byte_column: int) -> CodePosition:
        return CodePosition(*self._round_trip.printed_position(line, byte_column))

    @cached_property
    def _expressions(self) -> dict[tuple[CodePosition, CodePosition], cst.BaseExpression]:
        found = {}
        for node in self.places:
            if isinstance(node, cst.Tuple | cst.GeneratorExp) and node.lpar:  # `ast` counts their parentheses in
                found[self.places[node.lpar[-1]].start, self.places[node.rpar[0]].end] = node
        plain = {(at.start, at.end): node for node, at in self.places.items() if isinstance(node, cst.BaseExpression)}
        return plain | found

    @cached_property
    def _statements(self) -> dict[CodePosition, cst.CSTNode]:
        kinds = cst.BaseSmallStatement | cst.BaseCompoundStatement
        return {place.start: node for node, place in self.places.items() if isinstance(node, kinds)}
