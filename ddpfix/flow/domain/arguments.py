"""A call's arguments."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field

from ddpfix.flow.domain.values import NO_TAINTS, Taint, Value


@dataclass(slots=True)
class Arguments:
    node: ast.AST
    """The call."""
    positional: list[Value] = field(default_factory=list)
    keywords: dict[str, Value] = field(default_factory=dict)
    is_open: bool = False
    """There may be more, from a `*` or `**` of something unknown."""
    written: tuple[tuple[ast.expr, Value], ...] = ()
    """Each argument that stands in the call itself, with its expression."""
    star_taints: frozenset[Taint] = NO_TAINTS
    """The taints of the arguments whose place is not known."""
    receiver: Value | None = None
    """Of a call of a library's method: its object."""

    def __iter__(self) -> Iterator[Value]:
        return iter([*self.positional, *self.keywords.values()] if self.keywords else self.positional)

    def get(self, index: int | None, *names: str) -> Value | None:
        if index is not None and index < len(self.positional):
            return self.positional[index]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    def after(self, /, *first: Value, **keywords: Value) -> Arguments:
        """These arguments behind those that a partial or a bound method holds."""
        positional = [*first, *self.positional]
        return Arguments(self.node, positional, keywords | self.keywords, self.is_open, self.written, self.star_taints)

    @property
    def first_expression(self) -> ast.expr | None:
        node = self.node
        return node.args[0] if isinstance(node, ast.Call) and node.args and self.written else None

    def expression_of(self, value: Value) -> ast.expr | None:
        return next((expression for expression, given in self.written if given is value), None)

    @property
    def taints(self) -> frozenset[Taint]:
        taints = self.star_taints
        for value in self:
            if value.taints:
                taints |= value.taints
        return taints
