"""What is running: functions, loops, and `try` and `with` statements."""

from __future__ import annotations

import ast
from dataclasses import dataclass

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import RootTrace
from ddpfix.flow.domain.values import Case, Function, Object, Value
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.index.modules import Module


class Frame(Object):
    """A running function or module. Its variables are its fields."""

    function: Function | None = None
    outer: Frame | None = None
    """The scope that it was defined in."""
    caller: Frame | None = None
    call: ast.AST | None = None
    arguments: Arguments | None = None
    receiver: Value | None = None
    is_guessed = False
    """We entered it ourselves, without seeing its caller."""
    has_probed = False
    looped_over: Value | None = None
    """The loader that it loops over. A loop over a generator is one over that."""
    nesting = 0
    """How many branches deep it is now. At none, a store replaces a variable outright."""
    exits = 0
    depth = 0
    import_trace: RootTrace | None = None
    """Of a module that was imported: what importing it did."""

    def __init__(self, module: Module, created_under: Cond = ALWAYS) -> None:
        super().__init__()
        self.module = module
        self.created_under = created_under
        self.running = created_under
        """Where it has not returned yet, as of its last statement outside any branch."""
        self.returns: list[Case] = []
        self.yields: list[Value] = []
        self.declared: dict[str, Frame] = {}
        self.stars: list[Value] = []
        self.first_rank_tests: list[ast.If] = []
        """The tests that the first rank passes and a single process fails, as `rank == 0` where its rank is -1."""
        self.callbacks: list[tuple[Function, Cond]] = []

    @property
    def top(self) -> Frame:
        return self.outer.top if self.outer else self

    @property
    def scope_node(self) -> ast.AST:
        return self.function.node if self.function else self.module.tree


@dataclass(eq=False)
class Loop:
    frame: Frame
    node: ast.For | ast.While
    is_unrolled: bool
    has_returned: bool = False
    broken: Cond = NEVER
    """Where the body was left by `break`."""


@dataclass(eq=False)
class TryBlock:
    """A running `try` body, and where it has raised the errors that the analysis models."""

    frame: Frame
    node: ast.Try
    failed: Cond = NEVER
    error: str = ""


@dataclass(eq=False)
class PendingWith:
    """A `with` statement whose manager is being called."""

    frame: Frame
    node: ast.With
    path: Cond
    entered: Cond = NEVER
    ended: Cond = NEVER
