"""Making one value of several alternatives, and keeping it small."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ddpfix.flow import naming
from ddpfix.flow.conditions import ALWAYS, NEVER, Logic
from ddpfix.flow.values import (
    NO_MARKS,
    Alt,
    Choice,
    Const,
    External,
    Kind,
    Mark,
    Object,
    Partial,
    Value,
    Weight,
    Wrapped,
    data,
    is_missing,
    marked,
)

_MOST_ALTS = {Weight.NONE: 5, Weight.FLAG: 10, Weight.CARGO: 24}
MOST_NODES = {Weight.NONE: 80, Weight.FLAG: 200, Weight.CARGO: 1000}
"""What one operation on a choice may cost, before its result is taken to be unknown."""


class Chooser:
    def __init__(self, logic: Logic) -> None:
        self.logic = logic
        self.dropped: Value | None = None
        """The unknown that last took the place of something that mattered."""
        self._blends: dict[Hashable, Object] = {}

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
        if self.logic.size - size > MOST_NODES[weight]:
            return self._give_up(weight, marks)
        if len(alts) > _MOST_ALTS[weight]:
            alts = self._widen(alts, _MOST_ALTS[weight] - 2)
        return Choice(alts, weight, marks)

    def _give_up(self, weight: Weight, marks: frozenset[Mark]) -> Value:
        unknown = data(marks=marks)
        unknown.is_guess = weight is not Weight.NONE
        if weight is Weight.CARGO:
            self.dropped = unknown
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
        if key not in self._blends:
            blend = self._blends[key] = marked(Object(objects[0].label), NO_MARKS.union(*(o.marks for o in objects)))
            blend.site, blend.born = objects[0].site, NEVER
            blend.kind = Kind.INSTANCE if all(one.kind is Kind.INSTANCE for one in objects) else Kind.UNKNOWN
            blend.is_guess = any(one.is_guess for one in objects)
            blend.is_option = any(one.is_option for one in objects)
            blend.is_launch_like = any(one.is_launch_like for one in objects)
            for one in objects:
                blend.born = self.logic.either(blend.born, one.born)
        if len(bland) == len(alts):
            return [Alt(ALWAYS, self._blends[key])]
        when = NEVER
        for alt in bland:
            when = self.logic.either(when, alt.when)
        return [Alt(when, self._blends[key]), *(alt for alt in alts if alt not in bland)]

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
