"""Making one value of several cases, and keeping it small."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ddpfix.flow.domain.bdd import Logic
from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.domain.objects import Kind, Object, is_an_ema, tainted, unknown
from ddpfix.flow.domain.values import (
    ANOTHER_RANK,
    NO_TAINTS,
    Case,
    Const,
    External,
    Guarded,
    Partial,
    Relevance,
    Taint,
    Value,
    is_missing,
)
from ddpfix.flow.domain.worlds import ALWAYS, DDP, MAIN_RANK, NEVER, OTHER_RANK

MOST_NODES = {Relevance.NONE: 80, Relevance.LAUNCH_DEPENDENT: 200, Relevance.TRACKED: 1000}
"""What one operation on a guarded value may cost, before its result is taken to be unknown."""


class Joiner:
    def __init__(self, logic: Logic, limits: Limits) -> None:
        self._most_cases = {Relevance.NONE: 5, Relevance.LAUNCH_DEPENDENT: 10, Relevance.TRACKED: limits.cases}
        self.logic = logic
        self.dropped: Value | None = None
        """The unknown that last took the place of something that mattered."""
        self._blends: dict[Hashable, Object] = {}

    def choose(self, options: Iterable[Case]) -> Value:
        """Make one value of several, flattening guarded ones and merging what is the same."""
        cases: list[Case] = []
        options, size = list(options), self.logic.size
        for option in options:
            if type(option.value) is Guarded:
                for case in option.value.cases:
                    self._include(cases, Case(self.logic.both(option.when, case.when), case.value, case.provenance))
            else:
                self._include(cases, option)
        if len(cases) > 1:
            cases = self._blend(cases)
        if not cases:
            return unknown()
        if len(cases) == 1 and not cases[0].value.keeps_provenance:
            return cases[0].value
        relevance = self._weigh(cases)
        taints = NO_TAINTS.union(*(case.value.taints for case in cases))
        if self.logic.size - size > MOST_NODES[relevance]:
            return self._give_up(relevance, taints)
        if len(cases) > self._most_cases[relevance]:
            cases = self._widen(cases, self._most_cases[relevance] - 2)
        return Guarded(cases, relevance, taints)

    def _give_up(self, relevance: Relevance, taints: frozenset[Taint]) -> Value:
        opaque = unknown(taints=taints)
        opaque.is_guess = relevance is not Relevance.NONE
        if relevance is Relevance.TRACKED:
            self.dropped = opaque
        return opaque

    def _include(self, cases: list[Case], new: Case) -> None:
        if new.when == NEVER:
            return
        for index, old in enumerate(cases):
            if _same(old.value, new.value):
                cases[index] = Case(self.logic.either(old.when, new.when), old.value, old.provenance or new.provenance)
                return
        cases.append(new)

    def _blend(self, cases: list[Case]) -> list[Case]:
        """Make one unknown of several: telling them apart would only make conditions grow."""
        bland = [case for case in cases if _is_bland(case.value)]
        objects = [case.value for case in bland if isinstance(case.value, Object)]
        if len(bland) < 2 or not objects:
            return cases
        key = tuple(case.value.value if isinstance(case.value, Const) else case.value for case in bland)
        if key not in self._blends:
            blend = self._blends[key] = tainted(Object(objects[0].label), NO_TAINTS.union(*(o.taints for o in objects)))
            blend.site, blend.template, blend.created_under = objects[0].site, objects[0].template, NEVER
            blend.is_ema, blend.operands = objects[0].is_ema, tuple(case.value for case in bland)
            blend.blend_of = tuple(bland)
            if any(self.logic.worlds[case.when] & DDP in (MAIN_RANK, OTHER_RANK) for case in bland):
                blend.operands += (ANOTHER_RANK,)  # the rank chooses among them
            blend.gathered = objects[0].gathered if len({one.gathered for one in objects}) == 1 else None
            blend.kind = Kind.INSTANCE if all(one.kind is Kind.INSTANCE for one in objects) else Kind.UNKNOWN
            blend.is_guess = any(one.is_guess for one in objects)
            blend.is_option = any(one.is_option for one in objects)
            blend.is_launch_like = any(one.is_launch_like for one in objects)
            for one in objects:
                blend.created_under = self.logic.either(blend.created_under, one.created_under)
        if len(bland) == len(cases):
            return [Case(ALWAYS, self._blends[key])]
        when = NEVER
        for case in bland:
            when = self.logic.either(when, case.when)
        return [Case(when, self._blends[key]), *(case for case in cases if case not in bland)]

    def _weigh(self, cases: list[Case]) -> Relevance:
        relevance = max(case.value.relevance for case in cases)
        if relevance is Relevance.TRACKED:
            return relevance
        worlds = self.logic.worlds
        splits = any(worlds[case.when] != worlds[cases[0].when] for case in cases)
        objects = [case.value for case in cases if isinstance(case.value, Object)]
        is_something = bool(objects) or any(type(case.value) is External for case in cases)
        is_optional = is_something and any(is_missing(case.value) for case in cases)
        if is_optional and (splits or any(map(is_an_ema, objects))):
            return Relevance.TRACKED
        return Relevance.LAUNCH_DEPENDENT if splits else relevance

    def _widen(self, cases: list[Case], keep: int) -> list[Case]:
        """Fold the least relevant and oldest cases into one unknown."""
        ranked = sorted(cases, key=lambda case: -case.value.relevance)
        when = NEVER
        for case in ranked[keep:]:
            when = self.logic.either(when, case.when)
        taints = NO_TAINTS.union(*(case.value.taints for case in ranked[keep:]))
        return [*ranked[:keep], Case(when, unknown(taints=taints))]


def _is_bland(value: Value) -> bool:
    if type(value) is Const:
        return value.value not in (None, -1, 0, 1)
    if type(value) is not Object or value.cls or value.options or value.is_model or value.is_frozen:
        return False
    if "is wrapped" in value.predicates:
        return False
    return (
        value.kind in (Kind.UNKNOWN, Kind.INSTANCE)
        and not value.tracked_fields
        and (not value.relevance or bool(value.taints))
    )


def _same(a: Value, b: Value) -> bool:
    if a is b:
        return True
    if type(a) is Const and type(b) is Const:
        return type(a.value) is type(b.value) and a.value == b.value
    if type(a) is Partial and type(b) is Partial:
        return a.function is b.function and a.positional == b.positional and a.keywords == b.keywords
    return a == b
