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

from ddpfix.flow.choices import MOST_NODES, Chooser
from ddpfix.flow.codebase import Codebase
from ddpfix.flow.conditions import ALWAYS, DDP, NEVER, OTHER_RANK, Cond, Logic, Sort
from ddpfix.flow.facts import Episode, Fact, Place, RuledOut
from ddpfix.flow.frames import Attempt, Frame, Loop, Waiting
from ddpfix.flow.modules import SHORT_TRY, Module, Site, catches
from ddpfix.flow.values import (
    FALSE,
    TRUE,
    Alt,
    Choice,
    Const,
    Container,
    Object,
    Trail,
    Value,
    Weight,
    Wrapped,
    is_missing,
)

if TYPE_CHECKING:
    from ddpfix.flow.relevance import Relevance

_LARGEST_PLAIN_TEST = 6


@dataclass(eq=False, slots=True)
class Run:
    codebase: Codebase
    relevance: Relevance
    logic: Logic = field(default_factory=Logic)
    chooser: Chooser = field(init=False)
    frame: Frame = field(init=False)
    path: Cond = ALWAYS
    ruled_out: RuledOut | None = None
    attempts: tuple[Attempt, ...] = ()
    loops: tuple[Loop, ...] = ()
    waiting: Waiting | None = None
    grad: bool = True
    parting: Site | None = None
    is_past_a_crash: bool = False
    discarded: ast.AST | None = None
    """The latest expression that is a statement of its own."""
    episode: Episode = field(default_factory=lambda: Episode(is_script=True))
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
    heavy_stores: int = 0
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
        self.chooser = Chooser(self.logic)

    def begin(self, frame: Frame, episode: Episode) -> None:
        """Start at the top of some code, on a path that nothing has narrowed."""
        self.frame, self.episode, self.path, self.ruled_out = frame, episode, ALWAYS, None
        self.attempts, self.loops, self.waiting, self.parting = (), (), None, None
        self.grad, self.is_past_a_crash, self.journal = True, False, []

    # Facts

    def place(self, node: ast.AST) -> Place:
        tries = tuple((attempt.frame, attempt.node) for attempt in self.attempts)
        surroundings = self.frame, self.path, self.ruled_out, tries, self.loops, self.grad, self.parting
        return Place(node, *surroundings, self.is_past_a_crash, self.episode.started, self.episode)

    def site(self, node: ast.AST) -> Site:
        return Site(self.frame.module, node)

    def none(self, node: ast.AST) -> Const:
        made = Const(None)
        made.site, made.born = self.site(node), self.path
        return made

    def record(self, fact: Fact) -> None:
        self.episode.facts.append(fact)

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
        for attempt in reversed(self.attempts):
            handlers = (clause for clause in attempt.node.handlers if not isinstance(clause.body[-1], ast.Raise))
            is_meant = len(attempt.node.body) <= SHORT_TRY or (is_foreseen and attempt.frame is self.frame)
            if is_meant and any(catches(clause, error) for clause in handlers):
                attempt.failed = self.logic.either(attempt.failed, self.logic.both(self.path, when))
                attempt.error = error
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
            and logic.worlds[logic.both(self.path, self.episode.started)] & DDP
        ):
            # Flags that were set beside the start of the group say no more than the launch does.
            known = logic.both(self.path, self.episode.launched(logic))
            yes, no = logic.worlds[logic.both(known, test)], logic.worlds[logic.without(known, test)]
            if yes and no and not yes & no:
                return yes
        return logic.given(test, self.path)

    def guess(self) -> Cond:
        return self.logic.atom(Sort.GUESS)

    # Alternatives

    def feasible(self, value: Choice) -> list[Alt]:
        meet, path = self.logic.meet, self.path
        return [alt for alt in value.alts if meet(path, alt.when)]

    def narrow(self, value: Value) -> Value:
        """Drop the choice where the path leaves one ordinary alternative."""
        if type(value) is not Choice:
            return value
        alts = self.feasible(value)
        if len(alts) != 1:
            return value
        only = alts[0].value
        if value.weight is Weight.CARGO and (is_missing(only) or any(type(a.value) is Wrapped for a in value.alts)):
            return value
        return only

    def each(self, value: Value, action: Callable[[Value], Value]) -> Value:
        """Do something to each alternative that can be here, on the path that leads to it."""
        if type(value) is not Choice:
            return action(value)
        feasible = self.feasible(value)
        alts = [alt for alt in feasible if not is_missing(alt.value)]
        if len(feasible) == len(alts) == 1:
            return action(alts[0].value)
        outer, was_past_a_crash, results = self.path, self.is_past_a_crash, []
        self.is_past_a_crash |= len(alts) < len(feasible)
        for alt in alts:
            self.path = self.logic.both(outer, alt.when)
            results.append(Alt(alt.when, action(alt.value)))
        self.path, self.is_past_a_crash = outer, was_past_a_crash
        return results[0].value if len(results) == 1 else self.choose(results)

    def where(self, value: Value, test: Callable[[Value], Cond]) -> Cond:
        """The condition under which a test holds of a value."""
        if type(value) is not Choice:
            return test(value)
        logic, found = self.logic, NEVER
        limit = logic.size + MOST_NODES[value.weight]
        is_plain = not value.weight and any(type(alt.value) is not Const for alt in value.alts)
        for alt in value.alts:
            found = logic.either(found, logic.both(alt.when, test(alt.value)))
            if logic.size > limit:
                return logic.atom(Sort.DATA) if is_plain else self.guess()
        return logic.given(found, self.path, Sort.DATA, _LARGEST_PLAIN_TEST) if is_plain else found

    def flag(self, when: Cond) -> Value:
        when = self.simplify(when)
        if when in (ALWAYS, NEVER):
            return TRUE if when else FALSE
        otherwise = self.logic.negate(when)
        splits = self.logic.worlds[when] != self.logic.worlds[otherwise]
        return Choice([Alt(when, TRUE), Alt(otherwise, FALSE)], Weight.FLAG if splits else Weight.NONE)

    def pick(self, when: Cond, yes: Value, no: Value) -> Value:
        if when in (ALWAYS, NEVER) and type(only := yes if when else no) is not Wrapped:
            return only
        return self.choose([Alt(when, yes), Alt(self.logic.negate(when), no)])

    def choose(self, options: Iterable[Alt]) -> Value:
        chosen = self.chooser.choose(options)
        if chosen is self.chooser.dropped:
            self.note_limit(self.frame.module, "a value was dropped, as its conditions grew too large")
        return chosen

    def passing(self, value: Value, node: ast.AST, note: str, module: Module | None = None) -> Value:
        """The same value, with one more stop on its trail."""
        if type(value) is not Choice or value.weight is not Weight.CARGO:
            return value
        site = Site(module or self.frame.module, node)
        alts = [Alt(alt.when, alt.value, Trail(site, note, alt.trail)) for alt in value.alts]
        return Choice(alts, value.weight, value.marks)

    # The heap

    def write(self, holder: Object, key: Hashable, value: Value, absent: Callable[[], Value]) -> None:
        """Store a value on the current path. Elsewhere the old value stays, or else `absent()`."""
        alive = holder.running if isinstance(holder, Frame) else holder.born
        if self.path not in (alive, ALWAYS):
            value = self.pick(self.logic.within(self.path, alive), value, holder.fields.get(key) or absent())
        self.replace(holder, key, value)

    def replace(self, holder: Object, key: Hashable, value: Value) -> None:
        old = holder.fields.get(key)
        self.journal.append((holder, key, old))
        holder.fields[key] = value
        if value.weight:
            holder.hot |= {key}
        if holder is not self.frame and (value.weight or (old is not None and (old.weight or is_missing(old)))):
            self.heavy_stores += 1
        self.absorb(holder, value)

    def absorb(self, holder: Object, value: Value) -> None:
        """Let a holder, and those that hold it, weigh as much as what it holds."""
        if isinstance(holder, Frame):
            return
        if value.marks and isinstance(holder, Container):
            holder.marks |= value.marks
        if isinstance(value, Object):
            value.holder = holder
        above: Object | None = holder
        while above and above.weight < value.weight:
            above.weight = value.weight
            if outer := above.holder:
                outer.hot |= {key for key, held in outer.fields.items() if held is above}
            above = outer

    def undo(self, length: int) -> None:
        """Take back the stores made since the journal had this length."""
        while len(self.journal) > length:
            holder, key, old = self.journal.pop()
            if old is None:
                holder.fields.pop(key, None)
            else:
                holder.fields[key] = old
