"""Keeping long tables of data from libcst, which spends about a millisecond on each of their rows."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from itertools import accumulate

from codemods.edits import Span

TABLE_MARK = '"""<ddpfix table '
_LEAST_LINES = 200
_LEAST_WIDTH = 10_000


def fold_tables(text: str, tree: ast.Module | None, edited: Sequence[Span]) -> tuple[str, dict[str, str]]:
    """`text` with a string of as many lines for each table that no edit touches; and what those strings stand for."""
    if tree is None or TABLE_MARK in text:
        return text, {}
    data = text.encode()
    starts = [0, *accumulate(len(line) + 1 for line in data.split(b"\n"))]
    pieces, position = [], 0
    tables: dict[str, str] = {}
    for start, end in sorted(_tables_in(tree, starts, edited)):
        table = data[start:end].decode()
        string = f"{TABLE_MARK}{len(tables)}>" + "\n" * table.count("\n") + '"""'
        pieces += [data[position:start].decode(), string]
        tables[string], position = table, end
    return "".join(pieces) + data[position:].decode(), tables


def unfold_tables(text: str, tables: dict[str, str]) -> str:
    for string, table in tables.items():
        text = text.replace(string, table)
    return text


def _tables_in(tree: ast.Module, starts: list[int], edited: Sequence[Span]) -> Iterator[tuple[int, int]]:
    """Where the long displays start and end, in bytes."""
    pending: list[ast.AST] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.stmt | ast.expr):
            first, last = node.lineno, node.end_lineno or node.lineno
            start, end = starts[first - 1] + node.col_offset, starts[last - 1] + (node.end_col_offset or 0)
            if isinstance(node, ast.JoinedStr) or (last - first < _LEAST_LINES and end - start < _LEAST_WIDTH):
                continue
            if _is_display(node) and not any(span.line <= last and first <= span.end_line for span in edited):
                yield start, end
                continue
        pending += ast.iter_child_nodes(node)


def _is_display(node: ast.AST) -> bool:
    match node:
        case ast.Dict() | ast.Set() | ast.List(ctx=ast.Load()) | ast.Tuple(ctx=ast.Load()):
            return True
    return False
