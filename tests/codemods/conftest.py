from __future__ import annotations

import ast
from dataclasses import dataclass

import pytest

from codemods.editor import apply_edits
from codemods.edits import Edit, Span
from ddpfix.project import Source
from ddpfix.project.parsing import parse


@dataclass
class Code:
    """A text whose nodes are found by their source."""

    text: str

    def expression(self, source: str, nth: int = 0) -> Span:
        return self._spans(ast.expr, lambda segment: segment == source)[nth]

    def statement(self, start: str) -> Span:
        return self._spans(ast.stmt, lambda segment: segment.startswith(start))[0]

    def edited(self, *edits: Edit) -> str:
        text = apply_edits(self.text, edits)
        parse(Source(b"", text))
        return text

    def _spans(self, kind, matches) -> list[Span]:
        nodes = [node for node in ast.walk(parse(Source(b"", self.text))) if isinstance(node, kind)]
        return sorted(
            Span(node.lineno, node.col_offset, node.end_lineno, node.end_col_offset)
            for node in nodes
            if matches(ast.get_source_segment(self.text, node))
        )


@pytest.fixture
def code():
    return Code
