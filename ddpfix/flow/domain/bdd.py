"""Formulas over the launch and over opaque facts.

A condition is a binary decision diagram whose inner nodes test *atoms* (facts that ddpfix cannot evaluate, such as
an option) and whose leaves are sets of worlds. So a condition about the launch alone is a small integer, and equal
conditions are the same integer.
"""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass
from enum import Enum, auto

from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond

_LEAVES = ALWAYS + 1

_LARGEST_TEST = 24


class OutOfBudget(Exception):
    """The analysis of one root has grown past a limit, which the message names."""


class AtomKind(Enum):
    """What an atom stands for, from the most trusted down."""

    OPTION = auto()  # comes from outside the program, and may go either way
    DATA = auto()  # computed while the program runs
    LAUNCH = auto()  # looks like a test of the launch, of which we cannot tell the meaning
    GUESS = auto()  # stands for our own ignorance: a finding must hold either way


@dataclass(eq=False, slots=True)
class Atom:
    kind: AtomKind
    label: str = ""
    """For messages, and for `guesses`."""
    subject: object = None
    """Atoms with one subject ask different things about the same value."""
    question: Hashable = "true"
    """None for `is None`, "true", "is wrapped", or a pair: `("==", 3)`, `("has", "x")`, `("is a", "list")`."""

    @property
    def is_absence(self) -> bool:
        return self.question is None


class Logic:
    """Makes and combines conditions. Newer atoms sit nearer the top, so that entering a branch is cheap."""

    def __init__(self, budget: int = Limits.nodes) -> None:
        self._budget = self._limit = budget
        self.atoms: list[Atom] = []
        self._nodes: list[tuple[int, Cond, Cond]] = [(-1, leaf, leaf) for leaf in range(_LEAVES)]
        self._unique: dict[tuple[int, Cond, Cond], Cond] = {}
        # Results are kept under both operands in one integer, which is lighter than a pair.
        self._both: dict[int, Cond] = {}
        self._either: dict[int, Cond] = {}
        self._meet: dict[int, bool] = {}
        self._small: dict[tuple[Cond, int], bool] = {}
        self._negated: dict[Cond, Cond] = {leaf: ALWAYS ^ leaf for leaf in range(_LEAVES)}
        self._support: dict[Cond, frozenset[int]] = dict.fromkeys(range(_LEAVES), frozenset())
        self._within: dict[int, Cond] = {}
        self._stand_ins: dict[Cond, Cond] = {}

        self.worlds: list[Cond] = list(range(_LEAVES))
        """For each condition, the worlds in which it can hold."""

    @property
    def size(self) -> int:
        """How many nodes there are. The difference over an operation tells what it cost."""
        return len(self._nodes)

    def renew_budget(self) -> None:
        self._limit = len(self._nodes) + self._budget

    def atom(self, kind: AtomKind, label: str = "", subject: object = None, question: Hashable = "true") -> Cond:
        self.atoms.append(Atom(kind, label, subject, question))
        return self.test(len(self.atoms) - 1)

    def test(self, atom: int) -> Cond:
        return self._node(atom, NEVER, ALWAYS)

    def _node(self, atom: int, low: Cond, high: Cond) -> Cond:
        if low == high:
            return low
        key = (atom, low, high)
        fresh = len(self._nodes)
        found = self._unique.setdefault(key, fresh)
        if found == fresh:
            self._nodes.append(key)
            self.worlds.append(self.worlds[low] | self.worlds[high])
            if found > self._limit:
                self.renew_budget()
                raise OutOfBudget("its conditions grew too large")
        return found

    def both(self, a: Cond, b: Cond) -> Cond:
        if a > b:
            a, b = b, a
        if b < _LEAVES:
            return a & b
        if a == ALWAYS or a == b:  # noqa: SIM109 - the hottest line there is
            return b
        if a == NEVER:
            return NEVER
        key = a << 32 | b
        found = self._both.get(key)
        if found is None:
            atom_a, low_a, high_a = self._nodes[a]
            atom_b, low_b, high_b = self._nodes[b]
            if atom_a > atom_b:
                low_b = high_b = b
            elif atom_b > atom_a:
                atom_a, low_a, high_a = atom_b, a, a
            low = low_a and low_b and self.both(low_a, low_b)
            high = high_a and high_b and self.both(high_a, high_b)
            found = self._both[key] = low if low == high else self._node(atom_a, low, high)
        return found

    def meet(self, a: Cond, b: Cond) -> bool:
        """Whether two conditions can hold together. Much cheaper than `both`, since one way is enough."""
        worlds = self.worlds
        if not worlds[a] & worlds[b]:
            return False
        if a < _LEAVES or b < _LEAVES or a == b:
            return True
        key = a << 32 | b
        found = self._meet.get(key)
        if found is None:
            atom_a, low_a, high_a = self._nodes[a]
            atom_b, low_b, high_b = self._nodes[b]
            if atom_a > atom_b:
                low_b = high_b = b
            elif atom_b > atom_a:
                low_a = high_a = a
            found = self._meet[key] = self.meet(high_a, high_b) or self.meet(low_a, low_b)
        return found

    def negate(self, a: Cond) -> Cond:
        found = self._negated.get(a)
        if found is None:
            atom, low, high = self._nodes[a]
            found = self._negated[a] = self._node(atom, self.negate(low), self.negate(high))
            self._negated[found] = a
        return found

    def either(self, a: Cond, b: Cond) -> Cond:
        if a == NEVER or b == NEVER or (a < _LEAVES and b < _LEAVES):
            return a | b
        if a > b:
            a, b = b, a
        if a in (ALWAYS, b):
            return a
        key = a << 32 | b
        found = self._either.get(key)
        if found is None:
            atom_a, low_a, high_a = self._nodes[a]
            atom_b, low_b, high_b = self._nodes[b]
            if atom_a > atom_b:
                low_b = high_b = b
            elif atom_b > atom_a:
                atom_a, low_a, high_a = atom_b, a, a
            low = self.either(low_a, low_b) if low_a and low_b else low_a | low_b
            high = self.either(high_a, high_b) if high_a and high_b else high_a | high_b
            found = self._either[key] = low if low == high else self._node(atom_a, low, high)
        return found

    def without(self, a: Cond, b: Cond) -> Cond:
        return self.both(a, self.negate(b))

    def given(self, a: Cond, known: Cond, kind: AtomKind = AtomKind.GUESS, largest: int = _LARGEST_TEST) -> Cond:
        """A condition that is the same as `a` wherever `known` holds, and that is kept small.

        One that is still too large gives way to an atom: by default a guess, so that nothing is reported on it.
        """
        if a < _LEAVES:
            return a
        _, low, high = self._nodes[a]
        if low < _LEAVES and high < _LEAVES:
            return a
        a = self.within(a, known)
        if self.is_small(a, largest):
            return a
        if kind is AtomKind.GUESS and a not in self._stand_ins:
            # Where the atoms of the two are interleaved, `within` leaves those of `known` in.
            here = self.both(a, known)
            rest = self.for_some(here, self.support(known))
            if self.is_small(rest, largest) and self.both(rest, known) == here:
                return rest
        if a not in self._stand_ins:
            surely = ALWAYS ^ self.worlds[self.negate(a)]
            parts = [self.atoms[index] for index in sorted(self.support(a))]
            kind = max([kind, *(part.kind for part in parts)], key=lambda one: one.value)
            stand_in = self.atom(kind, " ".join(dict.fromkeys(part.label for part in parts))[:200])
            self._stand_ins[a] = self.either(surely, self.both(self.worlds[a], stand_in))
            self._stand_ins[self.negate(a)] = self.negate(self._stand_ins[a])
        return self._stand_ins[a]

    def within(self, a: Cond, known: Cond) -> Cond:
        """`a` without the atoms that `known` settles: the same wherever `known` holds."""
        if a < _LEAVES or known < _LEAVES:
            return a
        if a == known:
            return self.worlds[a]
        key = a << 32 | known
        found = self._within.get(key)
        if found is None:
            atom, low, high = self._nodes[a]
            other, known_low, known_high = self._nodes[known]
            if other > atom:
                found = self.within(a, self.either(known_low, known_high))
            elif other < atom:
                found = self._node(atom, self.within(low, known), self.within(high, known))
            elif NEVER in (known_low, known_high):
                found = self.within(low if known_low else high, known_low or known_high)
            else:
                found = self._node(atom, self.within(low, known_low), self.within(high, known_high))
            self._within[key] = found
        return found

    def is_small(self, a: Cond, largest: int) -> bool:
        if a < _LEAVES:
            return True
        if (a, largest) not in self._small:
            seen: set[Cond] = set()
            pending = [a]
            while pending and len(seen) <= largest:
                node = pending.pop()
                if node >= _LEAVES and node not in seen:
                    seen.add(node)
                    pending += self._nodes[node][1:]
            self._small[a, largest] = not pending
        return self._small[a, largest]

    def top(self, a: Cond) -> int:
        """The newest atom in a condition."""
        return self._nodes[a][0]

    def branches(self, a: Cond) -> tuple[int, Cond, Cond]:
        """The newest atom in a condition, and what is left of that where the atom is false, and where it is true."""
        return self._nodes[a]

    def support(self, a: Cond) -> frozenset[int]:
        """The atoms that a condition depends on, as indices into `atoms`."""
        found = self._support.get(a)
        if found is None:
            atom, low, high = self._nodes[a]
            found = self._support[a] = self.support(low) | self.support(high) | {atom}
        return found

    def in_world(self, a: Cond, world: Cond) -> Cond:
        """What the atoms must be for `a` to hold in one world. The result says nothing about the launch."""
        done: dict[Cond, Cond] = {leaf: ALWAYS if leaf & world else NEVER for leaf in range(_LEAVES)}

        def visit(node: Cond) -> Cond:
            if node not in done:
                atom, low, high = self._nodes[node]
                done[node] = self._node(atom, visit(low), visit(high))
            return done[node]

        return visit(a)

    def for_some(self, a: Cond, atoms: Collection[int]) -> Cond:
        """Where `a` holds for some values of these atoms."""
        done: dict[Cond, Cond] = {leaf: leaf for leaf in range(_LEAVES)}

        def visit(node: Cond) -> Cond:
            if node not in done:
                atom, low, high = self._nodes[node]
                low, high = visit(low), visit(high)
                done[node] = self.either(low, high) if atom in atoms else self._node(atom, low, high)
            return done[node]

        return visit(a) if atoms else a
