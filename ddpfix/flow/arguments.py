"""A call's arguments, and how they meet a function's parameters."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from ddpfix.flow.values import NO_MARKS, Mark, Value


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
    spilt: frozenset[Mark] = NO_MARKS
    """The marks on the arguments whose place is not known."""

    def __iter__(self) -> Iterator[Value]:
        return iter([*self.positional, *self.keywords.values()] if self.keywords else self.positional)

    def get(self, index: int | None, *names: str) -> Value | None:
        if index is not None and index < len(self.positional):
            return self.positional[index]
        return next((self.keywords[name] for name in names if name in self.keywords), None)

    def after(self, /, *first: Value, **keywords: Value) -> Arguments:
        """These arguments behind those that a partial or a bound method holds."""
        positional = [*first, *self.positional]
        return Arguments(self.node, positional, keywords | self.keywords, self.is_open, self.written, self.spilt)

    @property
    def first_expression(self) -> ast.expr | None:
        node = self.node
        return node.args[0] if isinstance(node, ast.Call) and node.args and self.written else None

    def expression_of(self, value: Value) -> ast.expr | None:
        return next((expression for expression, given in self.written if given is value), None)

    @property
    def marks(self) -> frozenset[Mark]:
        marks = self.spilt
        for value in self:
            if value.marks:
                marks |= value.marks
        return marks


@lru_cache(maxsize=1024)
def parameters_of(signature: ast.arguments) -> list[tuple[ast.arg, ast.expr | None]]:
    """Each named parameter with its default: the positional ones first, then the keyword-only ones."""
    positional = signature.posonlyargs + signature.args
    defaults = [*[None] * (len(positional) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    return list(zip([*positional, *signature.kwonlyargs], defaults, strict=True))
