"""The limit on how deeply code may nest."""

from __future__ import annotations

import ast
import symtable
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate

MAX_DEPTH = 1000
"""Some thousands of levels down, libcst overflows its stack and takes the process with it."""
_SURELY_SHALLOW_LENGTH = 50_000


def guarded_parse(text: str) -> ast.Module:
    """`ast.parse`, but with a RecursionError where that of Python 3.10 would overflow its stack."""
    if sys.version_info < (3, 11) and len(text) > _SURELY_SHALLOW_LENGTH:
        with suppress(SyntaxError):
            symtable.symtable(text, "<source>", "exec")
    return ast.parse(text)


def is_too_deep(tree: ast.Module, lines: list[str]) -> bool:
    """A level takes a character or more, so that the many short nodes need no visit."""
    starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def has_room(node: ast.AST, levels: int) -> bool:
        if not isinstance(node, ast.stmt | ast.expr) or getattr(node, "decorator_list", None):
            return True
        return starts[node.end_lineno or node.lineno] - starts[node.lineno - 1] >= levels

    pending: list[tuple[ast.AST, int]] = [(tree, MAX_DEPTH)]
    while pending:
        node, levels_left = pending.pop()
        levels_left -= _links_in(node)
        if levels_left < 0:
            return True
        pending += [
            (child, levels_left - 1) for child in ast.iter_child_nodes(node) if has_room(child, levels_left - 1)
        ]
    return False


def _links_in(node: ast.AST) -> int:
    """The levels that libcst makes of a chain that is flat in `ast`."""
    match node:
        case ast.BoolOp(values=links):
            return len(links)
        case ast.alias(name=dotted) | ast.ImportFrom(module=str(dotted)):
            return dotted.count(".")
    return 0


@contextmanager
def recursion_limit(frames: int) -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(frames)
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
