"""A parsed file, and cheap questions about its syntax."""

from __future__ import annotations

import ast
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from string import punctuation
from typing import NamedTuple

from codemods.edits import Span

Def = ast.FunctionDef | ast.AsyncFunctionDef
Callable = Def | ast.Lambda
DEFS = (ast.FunctionDef, ast.AsyncFunctionDef)
SCOPES = (*DEFS, ast.Lambda, ast.ClassDef, ast.Module)
_COMPOUND = {kind for kind in ast.stmt.__subclasses__() if {"body", "cases"} & set(kind._fields)} - set(SCOPES)
SHORT_TRY = 3
"""A `try` with no more statements than this is there for what they do; a longer one is a safety net."""
_WORD = re.compile(r"[A-Za-z_]\w*")
_BLANK_ALL_BUT_WORDS = str.maketrans(dict.fromkeys(punctuation.replace("_", ""), " "))


class Module:
    def __init__(self, path: Path, text: str, tree: ast.Module) -> None:
        self.path = path
        self.text = text
        self.tree = tree
        self._parents: dict[ast.AST, ast.AST] = {}
        self._words: dict[ast.AST, frozenset[str]] = {}

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def runs_settings(self) -> bool:
        return "\nexec(" in self.text

    def lines_of(self, node: ast.AST) -> str:
        """The whole lines that a node stands on."""
        place = vars(node)
        return "\n".join(self.lines[place["lineno"] - 1 : place["end_lineno"]])

    def words(self, node: ast.AST) -> frozenset[str]:
        """The identifiers on a node's lines: a fast over-estimate of the names that it uses."""
        found = self._words.get(node)
        if found is None:
            text = self.lines_of(node)
            pieces = text.translate(_BLANK_ALL_BUT_WORDS).split() if text.isascii() else _WORD.findall(text)
            found = self._words[node] = frozenset(pieces)
        return found

    def nodes_near(self, text: str, within: ast.AST | None = None) -> Iterator[ast.AST]:
        """The nodes whose lines hold some text, and their parts that have no place. Faster than walking the tree."""
        numbers = [number for number, line in enumerate(self.lines, 1) if text in line]
        pending: list[ast.AST] = [within or self.tree] if numbers else []
        while pending:
            node = pending.pop()
            yield node
            pending += [child for child in self._children(node) if _spans_one_of(child, numbers)]

    def _children(self, node: ast.AST) -> list[ast.AST]:
        children = list(ast.iter_child_nodes(node))
        self._parents.update(dict.fromkeys(children, node))
        return children

    def parent(self, node: ast.AST) -> ast.AST:
        """The node above. It is found by going down from the top, since most of a file is never asked about."""
        pending: list[ast.AST] = [self.tree]
        while node not in self._parents:
            pending += [child for child in self._children(pending.pop()) if _spans_one_of(child, [span_of(node).line])]
        return self._parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node is not self.tree:
            node = self.parent(node)
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(above for above in (node, *self.ancestors(node)) if isinstance(above, ast.stmt))

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next((above for above in self.ancestors(node) if isinstance(above, SCOPES)), self.tree)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The list of statements that holds this one."""
        return next(block for block in blocks(self.parent(statement)) if statement in block)


class Site(NamedTuple):
    module: Module
    node: ast.AST

    @property
    def line(self) -> int:
        return span_of(self.node).line


def is_test_file(path: Path, raw: bytes) -> bool:
    is_named_so = path.stem.startswith("test_") or path.stem.endswith("_test") or path.parent.name.endswith("tests")
    is_among_tests = not {"test", "tests"}.isdisjoint(path.parts[-3:-1]) and b"def test_" in raw
    return is_named_so and (is_among_tests or b"unittest" in raw or b"pytest" in raw)


def span_of(node: ast.AST) -> Span:
    place = vars(node)
    return Span(place["lineno"], place["col_offset"], place["end_lineno"], place["end_col_offset"])


def _spans_one_of(node: ast.AST, lines: list[int]) -> bool:
    place = vars(node)
    if "lineno" not in place:
        return True
    decorators = place.get("decorator_list")
    index = bisect_left(lines, decorators[0].lineno if decorators else place["lineno"])
    return index < len(lines) and lines[index] <= place["end_lineno"]


def holds(outer: ast.AST, inner: ast.AST) -> bool:
    """Whether one node lies within another of the same file."""
    big, small = span_of(outer), span_of(inner)
    return big[:2] <= small[:2] and small[2:] <= big[2:]


def blocks(node: ast.AST) -> list[list[ast.stmt]]:
    """The blocks of a compound statement."""
    if type(node) is ast.If:
        return [node.body, node.orelse]
    fields = vars(node)
    found = [fields[name] for name in ("body", "orelse", "finalbody") if isinstance(fields.get(name), list)]
    return found + [clause.body for clause in fields.get("handlers") or fields.get("cases") or ()]


def statements(block: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a block at any depth, without entering functions and classes."""
    for statement in block:
        yield statement
        if type(statement) in _COMPOUND:
            for inner in blocks(statement):
                yield from statements(inner)


def targets(statement: ast.stmt) -> Iterator[ast.expr]:
    """What an assignment stores to, with tuples taken apart."""
    if isinstance(statement, ast.Assign):
        pending = list(statement.targets)
    elif isinstance(statement, ast.AugAssign) or (isinstance(statement, ast.AnnAssign) and statement.value):
        pending = [statement.target]
    else:
        return
    while pending:
        target = pending.pop()
        if isinstance(target, ast.Tuple | ast.List):
            pending += target.elts
        else:
            yield target


def last_name(node: ast.AST | None) -> str:
    """What people would call an expression: `model` for `self.model`, `cfg["model"]`, `model[0]` and `model()`."""
    while True:
        if isinstance(node, ast.Name):
            return node.id
        if isinstance(node, ast.Attribute):
            return node.attr
        if isinstance(node, ast.Call):
            node = node.func
        elif isinstance(node, ast.Subscript):
            if isinstance(node.slice, ast.Constant) and isinstance(node.slice.value, str):
                return node.slice.value
            node = node.value
        else:
            return ""


def is_main_guard(node: ast.AST) -> bool:
    return isinstance(node, ast.If) and any(
        isinstance(part, ast.Name) and part.id == "__name__" for part in ast.walk(node.test)
    )


def catches(handler: ast.ExceptHandler, error: str) -> bool:
    caught = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return handler.type is None or any(last_name(name) in (error, "Exception", "BaseException") for name in caught)
