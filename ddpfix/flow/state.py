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

from ddpfix.flow import naming
from ddpfix.flow.codebase import Codebase
from ddpfix.flow.conditions import ALWAYS, DDP, NEVER, Cond, Logic, Sort
from ddpfix.flow.facts import Episode, Fact, Place, RuledOut
from ddpfix.flow.modules import SHORT_TRY, Module, Site, catches
from ddpfix.flow.values import (
    FALSE,
    NO_MARKS,
    TRUE,
    Alt,
    Choice,
    Const,
    Container,
    External,
    Function,
    Kind,
    Mark,
    Object,
    Partial,
    Trail,
    Value,
    Weight,
    Wrapped,
    data,
    is_missing,
    marked,
)

if TYPE_CHECKING:
    from ddpfix.flow.arguments import Arguments
    from ddpfix.flow.relevance import Relevance

_MOST_ALTS = {Weight.NONE: 5, Weight.FLAG: 10, Weight.CARGO: 24}
_LARGEST_PLAIN_TEST = 6
_MOST_NODES = {Weight.NONE: 80, Weight.FLAG: 200, Weight.CARGO: 1000}
"""What one operation on a choice may cost, before its result is taken to be unknown."""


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
    import_episode: Episode | None = None
    """Of a module that was imported: what importing it did."""

    def __init__(self, module: Module, born: Cond = ALWAYS) -> None:
        super().__init__()
        self.module = module
        self.born = born
        self.running = born
        """Where it has not returned yet, as of its last statement outside any branch."""
        self.returns: list[Alt] = []
        self.yields: list[Value] = []
        self.declared: dict[str, Frame] = {}
        self.stars: list[Value] = []
        self.callbacks: list[tuple[Function, Cond]] = []

    @property
    def top(self) -> Frame:
        return self.outer.top if self.outer else self


@dataclass(eq=False)
class Loop:
    frame: Frame
    node: ast.For | ast.While
    is_unrolled: bool
    has_returned: bool = False
    broken: Cond = NEVER
    """Where the body was left by `break`."""


@dataclass(eq=False)
class Attempt:
    """A running `try` body, and where it has raised the errors that the analysis models."""

    frame: Frame
    node: ast.Try
    failed: Cond = NEVER
    error: str = ""


@dataclass(eq=False)
class Waiting:
    """A `with` statement whose manager is being called."""

    frame: Frame
    node: ast.With
    path: Cond
    entered: Cond = NEVER
    ended: Cond = NEVER


@dataclass(eq=False)
class Run:
    codebase: Codebase
    relevance: Relevance
    logic: Logic = field(default_factory=Logic)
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
    blends: dict[Hashable, Object] = field(default_factory=dict)
    inner_reads: set[ast.AST] = field(default_factory=set)
    spent: Counter[Hashable] = field(default_factory=Counter)
    """How many statements each kind of call has cost so far."""
    idle: set[Hashable] = field(default_factory=set)
    """The kinds of call that turned out to do nothing that matters."""
    heavy_stores: int = 0
    visited: set[ast.AST] = field(default_factory=set)
    """The functions that have been interpreted."""
    explored: set[Path] = field(default_factory=set)
    """The files in which roots were looked for."""
    limits: dict[str, None] = field(default_factory=dict)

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

    def fail(self, when: Cond, error: str) -> bool:
        """Raise an error where `when` holds, if a short `try` is waiting for just that; tell whether one is."""
        for attempt in reversed(self.attempts):
            if len(attempt.node.body) <= SHORT_TRY and any(catches(clause, error) for clause in attempt.node.handlers):
                attempt.failed = self.logic.either(attempt.failed, self.logic.both(self.path, when))
                attempt.error = error
                return True
        return False

    def can(self, when: Cond) -> bool:
        return self.logic.meet(self.path, when)

    def simplify(self, test: Cond) -> Cond:
        """A small condition that is the same as `test` on the current path."""
        logic = self.logic
        if (
            not logic.is_small(test, 2)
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
        limit = logic.size + _MOST_NODES[value.weight]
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
        return self.choose([Alt(when, yes), Alt(self.logic.negate(when), no)])

    def choose(self, options: Iterable[Alt]) -> Value:
        """Make one value of several, flattening choices and merging what is the same."""
        alts: list[Alt] = []
        options, size = list(options), self.logic.size
        for option in options:
            if type(option.value) is Choice:
                for alt in option.value.alts:
                    self._include(alts, Alt(self.logic.both(option.when, alt.when), alt.value, alt.trail))
            else:
                self._include(alts, option)
        if len(alts) > 1:
            alts = self._blend(alts)
        if not alts:
            return data()
        if len(alts) == 1 and type(alts[0].value) is not Wrapped:
            return alts[0].value
        weight = self._weigh(alts)
        marks = NO_MARKS.union(*(alt.value.marks for alt in alts))
        if self.logic.size - size > _MOST_NODES[weight]:
            return self._give_up(weight, marks)
        if len(alts) > _MOST_ALTS[weight]:
            alts = self._widen(alts, _MOST_ALTS[weight] - 2)
        return Choice(alts, weight, marks)

    def _give_up(self, weight: Weight, marks: frozenset[Mark]) -> Value:
        if weight is Weight.CARGO:
            self.note_limit(self.frame.module, "a value was dropped, as its conditions grew too large")
        unknown = data(marks=marks)
        unknown.is_guess = weight is not Weight.NONE
        return unknown

    def _include(self, alts: list[Alt], new: Alt) -> None:
        if new.when == NEVER:
            return
        for index, old in enumerate(alts):
            if _same(old.value, new.value):
                alts[index] = Alt(self.logic.either(old.when, new.when), old.value, old.trail or new.trail)
                return
        alts.append(new)

    def _blend(self, alts: list[Alt]) -> list[Alt]:
        """Make one unknown of several: telling them apart would only make conditions grow."""
        bland = [alt for alt in alts if _is_bland(alt.value)]
        objects = [alt.value for alt in bland if isinstance(alt.value, Object)]
        if len(bland) < 2 or not objects:
            return alts
        key = tuple(alt.value.value if isinstance(alt.value, Const) else alt.value for alt in bland)
        if key not in self.blends:
            blend = self.blends[key] = marked(Object(objects[0].label), NO_MARKS.union(*(o.marks for o in objects)))
            blend.site, blend.born = objects[0].site, NEVER
            blend.kind = Kind.INSTANCE if all(one.kind is Kind.INSTANCE for one in objects) else Kind.UNKNOWN
            blend.is_guess = any(one.is_guess for one in objects)
            blend.is_option = any(one.is_option for one in objects)
            blend.is_launch_like = any(one.is_launch_like for one in objects)
            for one in objects:
                blend.born = self.logic.either(blend.born, one.born)
        when = NEVER
        for alt in bland:
            when = self.logic.either(when, alt.when)
        return [Alt(when, self.blends[key]), *(alt for alt in alts if alt not in bland)]

    def _weigh(self, alts: list[Alt]) -> Weight:
        weight = max(alt.value.weight for alt in alts)
        if weight is Weight.CARGO:
            return weight
        worlds = self.logic.worlds
        splits = any(worlds[alt.when] != worlds[alts[0].when] for alt in alts)
        objects = [alt.value for alt in alts if isinstance(alt.value, Object)]
        is_something = bool(objects) or any(type(alt.value) is External for alt in alts)
        is_optional = is_something and any(is_missing(alt.value) for alt in alts)
        if is_optional and (splits or any(naming.is_ema(made.label) for made in objects)):
            return Weight.CARGO
        return Weight.FLAG if splits else weight

    def _widen(self, alts: list[Alt], keep: int) -> list[Alt]:
        """Fold the lightest and oldest alternatives into one unknown."""
        ranked = sorted(alts, key=lambda alt: -alt.value.weight)
        when = NEVER
        for alt in ranked[keep:]:
            when = self.logic.either(when, alt.when)
        marks = NO_MARKS.union(*(alt.value.marks for alt in ranked[keep:]))
        return [*ranked[:keep], Alt(when, data(marks=marks))]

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


def _is_bland(value: Value) -> bool:
    if type(value) is Const:
        return value.value not in (None, -1, 0, 1)
    if type(value) is not Object or value.cls or value.defaults or value.is_model or value.is_frozen:
        return False
    if "is wrapped" in value.answers:
        return False
    return value.kind in (Kind.UNKNOWN, Kind.INSTANCE) and not value.hot and (not value.weight or bool(value.marks))


def _same(a: Value, b: Value) -> bool:
    if a is b:
        return True
    if type(a) is Const and type(b) is Const:
        return type(a.value) is type(b.value) and a.value == b.value
    if type(a) is Partial and type(b) is Partial:
        return a.function is b.function and a.positional == b.positional and a.keywords == b.keywords
    return a == b
