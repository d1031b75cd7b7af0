"""What a piece of code mentions, collected in one pass. Annotations and comments are no part of it."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from ddpfix.flow.index.syntax import last_name

_NO_CODE = frozenset(
    {"annotation", "returns", "ctx", "op", "ops", "type_comment", "type_params", "names", "name", "arg"}
)
_CHILDREN = {
    kind: tuple(name for name in kind._fields if name not in _NO_CODE)
    for kind in map(partial(getattr, ast), dir(ast))
    if isinstance(kind, type) and issubclass(kind, ast.AST)
}


@dataclass(slots=True)
class References:
    names: set[str] = field(default_factory=set)
    """Variables, attributes, parameters and keywords. What was imported under an alias goes by its own name."""
    chains: set[tuple[str, ...]] = field(default_factory=set)
    """Each `a.b.c` that is read, as spelt."""
    called: set[str] = field(default_factory=set)
    """The last names of what is called."""
    stored: set[str] = field(default_factory=set)
    """The variables and attributes that are assigned."""
    variables: set[str] = field(default_factory=set)
    """The variables and parameters that are bound."""
    tested: set[str] = field(default_factory=set)
    """The last names of what is compared, or is the test of a branch."""
    strings: set[str] = field(default_factory=set)
    of_self: set[str] = field(default_factory=set)
    """The attributes of `self` and of `super()`."""
    declares_globals: bool = False
    passes_self: bool = False
    """`self` stands by itself somewhere, as an argument does."""

    def mentions(self, words: Iterable[Hashable]) -> bool:
        """Whether one of these is a name or a string here, as a field or a key would be."""
        return not (self.names.isdisjoint(words) and self.strings.isdisjoint(words))

    def add(self, other: References) -> None:
        self.names |= other.names
        self.chains |= other.chains
        self.called |= other.called
        self.stored |= other.stored
        self.variables |= other.variables
        self.tested |= other.tested
        self.strings |= other.strings
        self.of_self |= other.of_self
        self.declares_globals |= other.declares_globals
        self.passes_self |= other.passes_self


def collect(nodes: Iterable[ast.AST], aliases: Mapping[str, str]) -> References:
    """`aliases` gives the own name of what is imported under another. The commonest kinds of node come first."""
    found, pending = References(), list[Any](nodes)
    names = found.names
    while pending:
        node = pending.pop()
        kind = type(node)
        if kind is ast.Name:
            names.add(node.id)
            if type(node.ctx) is not ast.Load:
                found.stored.add(node.id)
                found.variables.add(node.id)
            elif node.id == "self":
                found.passes_self = True
            else:
                found.chains.add((node.id,))
        elif kind is ast.Attribute:
            _add_attribute(found, node, pending)
        elif kind is ast.Constant:
            if type(node.value) is str and len(node.value) < 80:
                found.strings.add(node.value)
        elif kind is ast.Call:
            found.called.add(name := last_name(node.func))
            pending += (
                () if name == "super" and type(node.func) is ast.Name else (node.func, *node.args, *node.keywords)
            )
        else:
            if kind is ast.keyword:
                names.add(node.arg or "")
            elif kind is ast.arg:
                names.add(node.arg)
                found.variables.add(node.arg)
            elif kind is ast.Global:
                found.declares_globals = True
            elif kind is ast.Compare:
                found.tested.update(map(last_name, (node.left, *node.comparators)))
            elif kind is ast.If or kind is ast.IfExp:
                found.tested.update(_operands(node.test))
            for name in _CHILDREN.get(kind, ()):
                child = getattr(node, name)
                pending += child if type(child) is list else (child,)
    for spelt in (names, found.called, found.tested) if aliases else ():
        for alias in spelt & aliases.keys():
            spelt.remove(alias)
            spelt.add(aliases[alias])
    return found


def _add_attribute(found: References, node: ast.Attribute, pending: list[ast.AST]) -> None:
    if type(node.ctx) is not ast.Load:
        found.stored.add(node.attr)
    parts, base = [node.attr], node.value
    while type(base) is ast.Attribute:
        parts.append(base.attr)
        base = base.value
    if type(base) is ast.Name:
        if base.id == "self":
            found.of_self.add(parts[-1])
        parts.append(base.id)
        found.chains.add(tuple(parts[::-1]))
    else:
        if type(base) is ast.Call and last_name(base) == "super":
            found.of_self.add(parts[-1])
        pending.append(base)
    found.names.update(parts)


def _operands(test: ast.expr) -> list[str]:
    if isinstance(test, ast.BoolOp):
        return [name for operand in test.values for name in _operands(operand)]
    return _operands(test.operand) if isinstance(test, ast.UnaryOp) else [last_name(test)]
