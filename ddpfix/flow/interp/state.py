"""The interpreter's state, and the few operations that everything else is built from.

There is one heap, and branches do not copy it. Both arms of an `if` run in turn, each under its own *path*
condition, and a store leaves `new if path else old` behind. So values keep the conditions that chose them.
"""

from __future__ import annotations

import ast
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ddpfix.flow.domain.bdd import AtomKind, Logic
from ddpfix.flow.domain.facts import Fact, ProgramPoint, RootTrace, RuledOut
from ddpfix.flow.domain.frames import Frame, Loop, PendingWith, TryBlock
from ddpfix.flow.domain.join import MOST_NODES, Joiner
from ddpfix.flow.domain.values import (
    FALSE,
    TRUE,
    Case,
    Const,
    Container,
    Guarded,
    Object,
    Provenance,
    Relevance,
    Value,
    Wrapped,
    is_missing,
)
from ddpfix.flow.domain.worlds import ALWAYS, DDP, NEVER, OTHER_RANK, Cond
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import SHORT_TRY, catches

if TYPE_CHECKING:
    from ddpfix.flow.semantics.relevance import RelevanceIndex

_LARGEST_PLAIN_TEST = 6


@dataclass(eq=False, slots=True)
class RootState:
    codebase: Codebase
    index: RelevanceIndex
    logic: Logic = field(default_factory=Logic)
    joiner: Joiner = field(init=False)
    frame: Frame = field(init=False)
    path: Cond = ALWAYS
    ruled_out: RuledOut | None = None
    tries: tuple[TryBlock, ...] = ()
    loops: tuple[Loop, ...] = ()
    pending_with: PendingWith | None = None
    grad: bool = True
    rank_branch: Site | None = None
    is_past_a_crash: bool = False
    discarded: ast.AST | None = None
    """The latest expression that is a statement of its own."""
    trace: RootTrace = field(default_factory=lambda: RootTrace(is_script=True))
    steps: int = 0
    first_effort: int = 0
    step_limit: int = 0
    journal: list[tuple[Object, Hashable, Value | None]] = field(default_factory=list)
    scopes: dict[Module, Frame] = field(default_factory=dict)
    environment: Object = field(default_factory=Object)
    inner_reads: set[ast.AST] = field(default_factory=set)
    spent: Counter[Hashable] = field(default_factory=Counter)
    """How many statements each kind of call has cost so far."""
    idle: set[Hashable] = field(default_factory=set)
    """The kinds of call that turned out to do nothing that matters."""
    tracked_writes: int = 0
    visited: set[ast.AST] = field(default_factory=set)
    """The functions that have been interpreted."""
    have_wrapped: set[ast.AST] = field(default_factory=set)
    """Those of them in which a model was wrapped."""
    wraps: list[Wrapped] = field(default_factory=list)
    unfollowed: set[ast.AST] = field(default_factory=set)
    """The functions that were given a wrapper in a call that a budget kept us from following."""
    explored: set[Path] = field(default_factory=set)
    """The files in which roots were looked for."""
    limits: dict[str, None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.joiner = Joiner(self.logic)

    def begin(self, frame: Frame, trace: RootTrace) -> None:
        """Start at the top of some code, on a path that nothing has narrowed."""
        self.frame, self.trace, self.path, self.ruled_out = frame, trace, ALWAYS, None
        self.tries, self.loops, self.pending_with, self.rank_branch = (), (), None, None
        self.grad, self.is_past_a_crash, self.journal = True, False, []

    # Facts

    def point(self, node: ast.AST) -> ProgramPoint:
        tries = tuple((try_block.frame, try_block.node) for try_block in self.tries)
        surroundings = self.frame, self.path, self.ruled_out, tries, self.loops, self.grad, self.rank_branch
        return ProgramPoint(node, *surroundings, self.is_past_a_crash, self.trace.started, self.trace)

    def site(self, node: ast.AST) -> Site:
        return Site(self.frame.module, node)

    def none(self, node: ast.AST) -> Const:
        made = Const(None)
        made.site, made.created_under = self.site(node), self.path
        return made

    def record(self, fact: Fact) -> None:
        self.trace.facts.append(fact)

    def note_limit(self, module: Module, what: str) -> None:
        self.limits[f"{os.path.relpath(module.path, self.codebase.project.root)}: {what}"] = None

    def rule_out(self, when: Cond) -> None:
        """Note that the program ends here, by design, where `when` holds."""
        ended = self.logic.both(self.path, when)
        if ended != NEVER:
            self.ruled_out = RuledOut(ended, self.ruled_out)

    def fail(self, when: Cond, error: str, *, is_foreseen: bool = False) -> bool:
        """Raise an error where `when` holds, if a short `try` is waiting for just that; tell whether one is.

        For an error that `is_foreseen`, a long `try` in the same function counts too.
        """
        for try_block in reversed(self.tries):
            handlers = (clause for clause in try_block.node.handlers if not isinstance(clause.body[-1], ast.Raise))
            is_meant = len(try_block.node.body) <= SHORT_TRY or (is_foreseen and try_block.frame is self.frame)
            if is_meant and any(catches(clause, error) for clause in handlers):
                try_block.failed = self.logic.either(try_block.failed, self.logic.both(self.path, when))
                try_block.error = error
                return True
        return False

    def can(self, when: Cond) -> bool:
        return self.logic.meet(self.path, when)

    def simplify(self, test: Cond) -> Cond:
        """A small condition that is the same as `test` on the current path."""
        logic = self.logic
        if test <= ALWAYS:
            return test
        parts_the_ranks = OTHER_RANK in (logic.worlds[test], logic.worlds[logic.negate(test)])
        if (
            (parts_the_ranks or not logic.is_small(test, 2))
            and logic.worlds[test] & DDP
            and logic.worlds[logic.both(self.path, self.trace.started)] & DDP
        ):
            # Flags that were set beside the start of the group say no more than the launch does.
            known = logic.both(self.path, self.trace.launched(logic))
            yes, no = logic.worlds[logic.both(known, test)], logic.worlds[logic.without(known, test)]
            if yes and no and not yes & no:
                return yes
        return logic.given(test, self.path)

    def guess(self) -> Cond:
        return self.logic.atom(AtomKind.GUESS)

    # Alternatives

    def feasible(self, value: Guarded) -> list[Case]:
        meet, path = self.logic.meet, self.path
        return [case for case in value.cases if meet(path, case.when)]

    def narrow(self, value: Value) -> Value:
        """Drop the choice where the path leaves one ordinary alternative."""
        if type(value) is not Guarded:
            return value
        cases = self.feasible(value)
        if len(cases) != 1:
            return value
        only = cases[0].value
        if value.relevance is Relevance.TRACKED and (
            is_missing(only) or any(type(a.value) is Wrapped for a in value.cases)
        ):
            return value
        return only

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Do something to each alternative that can be here, on the path that leads to it."""
        if type(value) is not Guarded:
            return action(value)
        feasible = self.feasible(value)
        cases = [case for case in feasible if not is_missing(case.value)]
        if len(feasible) == len(cases) == 1:
            return action(cases[0].value)
        outer, was_past_a_crash, results = self.path, self.is_past_a_crash, []
        self.is_past_a_crash |= len(cases) < len(feasible)
        for case in cases:
            self.path = self.logic.both(outer, case.when)
            results.append(Case(case.when, action(case.value)))
        self.path, self.is_past_a_crash = outer, was_past_a_crash
        return results[0].value if len(results) == 1 else self.choose(results)

    def where(self, value: Value, test: Callable[[Value], Cond]) -> Cond:
        """The condition under which a test holds of a value."""
        if type(value) is not Guarded:
            return test(value)
        logic, found = self.logic, NEVER
        limit = logic.size + MOST_NODES[value.relevance]
        is_plain = not value.relevance and any(type(case.value) is not Const for case in value.cases)
        for case in value.cases:
            found = logic.either(found, logic.both(case.when, test(case.value)))
            if logic.size > limit:
                return logic.atom(AtomKind.DATA) if is_plain else self.guess()
        return logic.given(found, self.path, AtomKind.DATA, _LARGEST_PLAIN_TEST) if is_plain else found

    def flag(self, when: Cond) -> Value:
        when = self.simplify(when)
        if when in (ALWAYS, NEVER):
            return TRUE if when else FALSE
        otherwise = self.logic.negate(when)
        splits = self.logic.worlds[when] != self.logic.worlds[otherwise]
        return Guarded(
            [Case(when, TRUE), Case(otherwise, FALSE)], Relevance.LAUNCH_DEPENDENT if splits else Relevance.NONE
        )

    def pick(self, when: Cond, yes: Value, no: Value) -> Value:
        if when in (ALWAYS, NEVER) and type(only := yes if when else no) is not Wrapped:
            return only
        return self.choose([Case(when, yes), Case(self.logic.negate(when), no)])

    def choose(self, options: Iterable[Case]) -> Value:
        chosen = self.joiner.choose(options)
        if chosen is self.joiner.dropped:
            self.note_limit(self.frame.module, "a value was dropped, as its conditions grew too large")
        return chosen

    def passing(self, value: Value, node: ast.AST, note: str, module: Module | None = None) -> Value:
        """The same value, with one more stop on its trail."""
        if type(value) is not Guarded or value.relevance is not Relevance.TRACKED:
            return value
        site = Site(module or self.frame.module, node)
        cases = [Case(case.when, case.value, Provenance(site, note, case.provenance)) for case in value.cases]
        return Guarded(cases, value.relevance, value.taints)

    # The heap

    def write(self, holder: Object, key: Hashable, value: Value, absent: Callable[[], Value]) -> None:
        """Store a value on the current path. Elsewhere the old value stays, or else `absent()`."""
        alive = holder.running if isinstance(holder, Frame) else holder.created_under
        if self.path not in (alive, ALWAYS):
            value = self.pick(self.logic.within(self.path, alive), value, holder.fields.get(key) or absent())
        self.replace(holder, key, value)

    def replace(self, holder: Object, key: Hashable, value: Value) -> None:
        old = holder.fields.get(key)
        self.journal.append((holder, key, old))
        holder.fields[key] = value
        if value.relevance:
            holder.tracked_fields |= {key}
        if holder is not self.frame and (value.relevance or (old is not None and (old.relevance or is_missing(old)))):
            self.tracked_writes += 1
        self.absorb(holder, value)

    def absorb(self, holder: Object, value: Value) -> None:
        """Let a holder, and those that hold it, weigh as much as what it holds."""
        if isinstance(holder, Frame):
            return
        if value.taints and isinstance(holder, Container):
            holder.taints |= value.taints
        if isinstance(value, Object):
            value.holder = holder
        above: Object | None = holder
        while above and above.relevance < value.relevance:
            above.relevance = value.relevance
            if outer := above.holder:
                outer.tracked_fields |= {key for key, held in outer.fields.items() if held is above}
            above = outer

    def undo(self, length: int) -> None:
        """Take back the stores made since the journal had this length."""
        while len(self.journal) > length:
            holder, key, old = self.journal.pop()
            if old is None:
                holder.fields.pop(key, None)
            else:
                holder.fields[key] = old
