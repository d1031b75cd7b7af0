"""What a file imports, and what a class defines."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ddpfix.flow.index.syntax import DEFS, Def, blocks, is_self, last_name, statements, targets, value_of


class Import(NamedTuple):
    """`import module`, or `from module import name`. `level` counts the dots of a relative import."""

    module: str
    name: str = ""
    level: int = 0

    @property
    def dotted(self) -> str:
        return "." * self.level + ".".join(filter(None, (self.module, self.name)))


def imports_in(block: list[ast.stmt]) -> Iterator[tuple[str, Import]]:
    """Each import at any depth, with the name that it binds: `a.b` for a plain `import a.b`, and `*` for a star."""
    for line in block:
        if type(line) is ast.Import:
            yield from ((alias.asname or alias.name, Import(alias.name)) for alias in line.names)
        elif type(line) is ast.ImportFrom:
            yield from ((one.asname or one.name, Import(line.module or "", one.name, line.level)) for one in line.names)
        elif hasattr(line, "body") or type(line) is ast.Match:
            for inner in blocks(line):
                yield from imports_in(inner)


class Store(NamedTuple):
    """An assignment to a field of `self`."""

    method: Def
    statement: ast.stmt
    value: ast.expr


class ClassBody:
    def __init__(self, node: ast.ClassDef) -> None:
        self.node = node

    @cached_property
    def members(self) -> dict[str, Def | ast.expr]:
        """Its methods and class attributes. A property's setter is `name.setter`."""
        found: dict[str, Def | ast.expr] = {}
        for line in statements(self.node.body):
            if isinstance(line, DEFS):
                is_setter = any(last_name(decorator) in ("setter", "deleter") for decorator in line.decorator_list)
                found[f"{line.name}.setter" if is_setter else line.name] = line
            elif isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
                found.update({target.id: line.value for target in targets(line) if isinstance(target, ast.Name)})
        return found

    @cached_property
    def methods(self) -> dict[str, Def]:
        return {name: member for name, member in self.members.items() if isinstance(member, DEFS)}

    @cached_property
    def stores(self) -> dict[str, list[Store]]:
        found = defaultdict(list)
        for method in self.methods.values():
            for line in statements(method.body):
                for target in targets(line):
                    if isinstance(target, ast.Attribute) and is_self(target.value) and (value := value_of(line)):
                        found[target.attr].append(Store(method, line, value))
        return dict(found)
