"""Make a file's edits, all in one pass over its tree."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import libcst as cst

from codemods.arguments import ArgumentAdder
from codemods.blocks import BlockEditor
from codemods.edits import AddArgument, Edit, Rewrite, spans_of
from codemods.errors import EditError
from codemods.parsed import Parsed
from codemods.preamble import add_to_preamble
from codemods.rewrite import Rewriter
from codemods.tables import fold_tables, unfold_tables

_parse = lru_cache(maxsize=32)(Parsed)  # a review, or a search for a fix that fails, edits the same text many times


def apply_edits(text: str, edits: Iterable[Edit], tree: ast.Module | None = None) -> str:
    """`text`, whose line ends are "\\n", with the edits made. Equal edits count once. Its `tree` only saves time."""
    edits = list(dict.fromkeys(edits))
    folded, tables = fold_tables(text, tree, [span for edit in edits for span in spans_of(edit)])
    return unfold_tables(_apply(folded, edits), tables)


def in_style_of(code: str, text: str, tree: ast.Module | None = None) -> str:
    """A new module's code, with the indentation and quotes of `text`."""
    return _parse(fold_tables(text, tree, [])[0]).style.module(code).code


def _apply(text: str, edits: list[Edit]) -> str:
    parsed = _parse(text)
    lines = {span.line for edit in edits for span in spans_of(edit)}
    first_use = sum(parsed.places[node].end.line < min(lines, default=len(text) + 1) for node in parsed.module.body)
    rewriter = Rewriter(parsed, [edit for edit in edits if isinstance(edit, Rewrite)])
    adder = ArgumentAdder(parsed, [edit for edit in edits if isinstance(edit, AddArgument)])
    try:
        module = parsed.module.visit(_Combined(adder, rewriter, BlockEditor(parsed, edits)))
        return parsed.print(add_to_preamble(module, edits, parsed.style, first_use))
    except cst.CSTValidationError as error:
        raise EditError(f"the edit does not fit its place: {error}") from None


class _Combined(cst.CSTTransformer):
    """Runs transformers side by side. Each knows its targets by identity, which a second pass would have lost."""

    def __init__(self, *transformers: cst.CSTTransformer) -> None:
        self._transformers = transformers

    def on_visit(self, node: cst.CSTNode) -> bool:
        for transformer in self._transformers:
            transformer.on_visit(node)
        return True

    def on_leave(self, original_node: cst.CSTNode, updated_node: Any) -> Any:
        for transformer in self._transformers:
            updated_node = transformer.on_leave(original_node, updated_node)
        return updated_node
