"""A parsed file, with what has been worked out about its syntax."""

from __future__ import annotations

import ast
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from codemods.edits import Span
from ddpfix.flow.index.references import References, collect
from ddpfix.flow.index.symbols import ClassBody, Import, imports_in
from ddpfix.flow.index.syntax import (
    DEFS,
    LOCATED,
    SCOPES,
    Def,
    blocks,
    chain_of,
    identifier_of,
    last_name,
    span_of,
    statements,
    targets,
)

Definition = Def | ast.ClassDef | ast.Assign | ast.AnnAssign


class Module:
    def __init__(self, path: Path, text: str, tree: ast.Module) -> None:
        self.path = path
        self.text = text
        self.tree = tree
        self._parents: dict[ast.AST, ast.AST] = {}
        self._references: dict[ast.AST, References] = {}
        self._bodies: dict[ast.ClassDef, ClassBody] = {}
        self._spans: dict[ast.AST, list[tuple[int, int, ast.AST]]] = {}
        self._near: dict[tuple[str, ast.AST], list[ast.AST]] = {}
        self._lines: dict[str, list[int]] = {}

    # Names

    @cached_property
    def all_imports(self) -> list[tuple[str, Import]]:
        return list(imports_in(self.tree.body))

    @cached_property
    def imports(self) -> dict[str, Import]:
        """What each imported name stands for, anywhere in the file. The first import of a name counts."""
        found = reversed(self.all_imports)
        return {(top := name.partition(".")[0]): one if top == name else Import(top) for name, one in found}

    @cached_property
    def reexports(self) -> dict[str, Import]:
        """The names that it only imports from one place, with `from`."""
        sources: dict[str, set[Import]] = defaultdict(set)
        for name, one in self.all_imports:
            sources[name].add(one)
        only = {name: found.pop() for name, found in sources.items() if len(found) == 1}
        return {name: one for name, one in only.items() if one.name and name not in self.definitions}

    @cached_property
    def stars(self) -> list[Import]:
        return [one._replace(name="") for name, one in self.all_imports if name == "*"]

    @cached_property
    def _aliases(self) -> dict[str, str]:
        own = {name: one.dotted.rpartition(".")[2] for name, one in self.imports.items()}
        return {name: original for name, original in own.items() if name != original}

    @cached_property
    def definitions(self) -> dict[str, list[Definition]]:
        """The top-level functions, classes and assignments, by the name that they bind."""
        found: dict[str, list[Definition]] = defaultdict(list)
        for line in statements(self.tree.body):
            if isinstance(line, (*DEFS, ast.ClassDef)):
                found[line.name].append(line)
            elif isinstance(line, ast.Assign | ast.AnnAssign):
                for target in targets(line):
                    if isinstance(target, ast.Name):
                        found[target.id].append(line)
        return dict(found)

    @cached_property
    def runs_exec(self) -> bool:
        return any(isinstance(line, ast.Expr) and last_name(line.value) == "exec" for line in self.tree.body)

    def dotted(self, node: ast.AST) -> str:
        """The full name of something imported, however it is spelt: `torch.nn.Linear` for `nn.Linear`. Else empty."""
        parts = chain_of(node)
        return ".".join([self.imports[parts[0]].dotted, *parts[1:]]) if parts and parts[0] in self.imports else ""

    def name_of(self, node: ast.AST) -> str:
        """As `last_name`, but what was imported under an alias goes by its own name."""
        while isinstance(node, ast.Call):
            node = node.func
        return self._aliases.get(node.id, node.id) if isinstance(node, ast.Name) else last_name(node)

    def references(self, node: ast.AST) -> References:
        found = self._references.get(node)
        if found is None:
            if isinstance(node, ast.Module | ast.ClassDef):  # their functions are asked about too
                header = [*node.bases, *node.decorator_list] if isinstance(node, ast.ClassDef) else []
                found = collect([*header, *(line for line in node.body if not isinstance(line, SCOPES))], self._aliases)
                for inner in (line for line in node.body if isinstance(line, SCOPES)):
                    found.add(self.references(inner))
            else:
                found = collect([node], self._aliases)
            self._references[node] = found
        return found

    def body(self, node: ast.ClassDef) -> ClassBody:
        return self._bodies.get(node) or self._bodies.setdefault(node, ClassBody(node))

    def find(self, name: str, within: ast.AST | None = None) -> Iterator[ast.AST]:
        """The nodes that spell a name (see `identifier_of`), also through an import's alias."""
        spellings = [name, *(alias for alias, original in self._aliases.items() if original == name)]
        return (node for one in spellings for node in self._nodes_near(one, within) if identifier_of(node) == one)

    def strings(self, part: str, within: ast.AST | None = None) -> Iterator[ast.Constant]:
        """The string literals that hold some text, apart from docstrings."""
        for node in self._nodes_near(part, within):
            is_match = isinstance(node, ast.Constant) and isinstance(node.value, str) and part in node.value
            if is_match and isinstance(node, ast.Constant) and not isinstance(self.parent(node), ast.Expr):
                yield node

    def nones(self, within: ast.AST) -> Iterator[ast.Constant]:
        return (n for n in self._nodes_near("None", within) if isinstance(n, ast.Constant) and n.value is None)

    def _nodes_near(self, text: str, within: ast.AST | None) -> list[ast.AST]:
        """The tree without the branches on whose lines the text does not stand. That only saves time."""
        top = within or self.tree
        if (text, top) not in self._near:
            if text not in self._lines:
                self._lines[text] = list(
                    accumulate((part.count("\n") for part in self.text.split(text)[:-1]), initial=1)
                )[1:]
            numbers, found = self._lines[text], self._near.setdefault((text, top), [])
            pending = [top] if numbers else []
            while pending:
                found.append(node := pending.pop())
                for first, last, child in reversed(self._children(node)):
                    if (index := bisect_left(numbers, first)) < len(numbers) and numbers[index] <= last:
                        pending.append(child)
        return self._near[text, top]

    # The way up

    def _children(self, node: ast.AST) -> list[tuple[int, int, ast.AST]]:
        """Each with its first and last line."""
        found = self._spans.get(node)
        if found is None:
            found = self._spans[node] = [
                _with_lines(child)
                for child in ast.iter_child_nodes(node)
                if child._fields or isinstance(child, ast.stmt)
            ]
            self._parents.update((child, node) for _, _, child in found)
        return found

    def parent(self, node: ast.AST) -> ast.AST:
        """The node above. It is found by going down from the top, since most of a file is never asked about."""
        if node not in self._parents:
            pending, line = list[ast.AST]([self.tree]), span_of(node).line
            while node not in self._parents:
                pending += [child for first, last, child in self._children(pending.pop()) if first <= line <= last]
        return self._parents[node]

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node is not self.tree:
            node = self.parent(node)
            yield node

    def statement_of(self, node: ast.AST) -> ast.stmt:
        return next(above for above in (node, *self.ancestors(node)) if isinstance(above, ast.stmt))

    def scope_of(self, node: ast.AST) -> ast.AST:
        return next((above for above in self.ancestors(node) if isinstance(above, SCOPES)), self.tree)

    def is_passed_on(self, node: ast.AST) -> bool:
        """Whether a value is only returned, assigned or given as an argument, perhaps within a display."""
        while isinstance(parent := self.parent(node), ast.Tuple | ast.List | ast.Dict | ast.keyword):
            node = parent
        if isinstance(parent, ast.Call):
            return node is not parent.func
        return isinstance(parent, ast.Return | ast.Assign | ast.AnnAssign)

    def block_of(self, statement: ast.stmt) -> list[ast.stmt]:
        """The list of statements that holds this one."""
        return next(block for block in blocks(self.parent(statement)) if statement in block)


class Site(NamedTuple):
    module: Module
    node: ast.AST

    @property
    def line(self) -> int:
        return span_of(self.node).line

    @property
    def location(self) -> Location:
        return Location(self.module.path, span_of(self.node))

    @property
    def references(self) -> References:
        return self.module.references(self.node)


class Location(NamedTuple):
    """A site as plain data, which outlives its tree."""

    path: Path
    span: Span


def _with_lines(node: ast.AST) -> tuple[int, int, ast.AST]:
    if not isinstance(node, LOCATED):
        return 0, sys.maxsize, node
    decorators = node.decorator_list if isinstance(node, (*DEFS, ast.ClassDef)) else None
    return (decorators[0] if decorators else node).lineno, node.end_lineno or node.lineno, node
