"""The decision diagrams, against truth tables."""

from __future__ import annotations

from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ddpfix.flow.domain.bdd import AtomKind, Logic, OutOfBudget
from ddpfix.flow.domain.worlds import ALWAYS, DDP, DP, MAIN_RANK, NEVER, OTHER_RANK, SINGLE
from ddpfix.query.dump import condition_text

WORLDS = (SINGLE, DP, MAIN_RANK, OTHER_RANK)
ROWS = frozenset(product(WORLDS, product((False, True), repeat=3)))
LEAVES = st.tuples(st.just("worlds"), st.integers(NEVER, ALWAYS)) | st.tuples(st.just("atom"), st.integers(0, 2))
FORMULAS = st.recursive(LEAVES, lambda inner: st.tuples(st.sampled_from(["both", "either", "without"]), inner, inner))
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def three_atoms():
    logic = Logic()
    for name in "abc":
        logic.atom(AtomKind.OPTION, name)
    return logic


def build(logic, formula):
    """The condition, and the rows of the truth table in which it holds."""
    kind, *parts = formula
    if kind == "worlds":
        return parts[0], {row for row in ROWS if row[0] & parts[0]}
    if kind == "atom":
        return logic.test(parts[0]), {row for row in ROWS if row[1][parts[0]]}
    (a, left), (b, right) = (build(logic, part) for part in parts)
    return getattr(logic, kind)(a, b), {"both": left & right, "either": left | right, "without": left - right}[kind]


def table(logic, condition):
    def holds(node, world, atoms):
        while node > ALWAYS:
            atom, low, high = logic.branches(node)
            node = high if atoms[atom] else low
        return node & world

    return {row for row in ROWS if holds(condition, *row)}


@seeded
@given(FORMULAS, FORMULAS)
def test_operations_agree_with_the_truth_table(first, second):
    logic = three_atoms()
    (a, left), (b, right) = build(logic, first), build(logic, second)
    assert table(logic, a) == left and table(logic, logic.negate(a)) == ROWS - left
    assert (a == b) == (left == right)
    assert logic.meet(a, b) == bool(left & right)
    assert logic.worlds[a] == sum({world for world, _ in left})
    assert table(logic, logic.within(a, b)) & right == left & right


@seeded
@given(FORMULAS)
def test_quantifying_and_fixing_the_world(formula):
    logic = three_atoms()
    condition, rows = build(logic, formula)
    assert table(logic, logic.for_some(condition, {0})) == {
        (world, (first, *atoms[1:])) for world, atoms in rows for first in (False, True)
    }
    assert table(logic, logic.in_world(condition, DP)) == {row for row in ROWS if (DP, row[1]) in rows}


def test_a_large_test_gives_way_to_one_guess():
    logic, large = Logic(), NEVER
    for _ in range(5):
        large = logic.either(large, logic.atom(AtomKind.OPTION))
    small = logic.given(large, ALWAYS, largest=2)
    assert [logic.atoms[index].kind for index in logic.support(small)] == [AtomKind.GUESS]
    assert logic.given(logic.negate(large), ALWAYS, largest=2) == logic.negate(small)


def test_the_budget_of_nodes_ends_the_work():
    logic = Logic(budget=20)
    with pytest.raises(OutOfBudget):
        for _ in range(10):
            logic.atom(AtomKind.DATA)


def test_conditions_in_words():
    logic = three_atoms()
    condition = logic.either(logic.without(DDP, logic.test(0)), logic.both(SINGLE | DP, logic.test(0)))
    assert condition_text(logic, condition) == "in one process and `a` holds; or in ddp and `a` does not hold"
    assert [condition_text(logic, worlds) for worlds in (ALWAYS, NEVER)] == ["always", "never"]


def test_a_test_sheds_the_path_that_it_was_made_on():
    logic = Logic()
    old, one, two, new = (logic.atom(AtomKind.OPTION) for _ in range(4))
    path, test = logic.negate(logic.both(logic.both(one, two), DDP)), logic.either(old, new)
    assert logic.within(logic.both(path, new), path) == new
    assert logic.given(logic.both(path, test), path, largest=3) == test
