"""Telling the first rank of each node from the first rank of all. Conditions treat the two alike."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ddpfix import libraries
from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import ProgramPoint, RankTest
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import last_name, targets
from ddpfix.libraries.schema import Trait
from ddpfix.query import exemptions
from ddpfix.query.results import Query


def is_per_node(query: Query, point: ProgramPoint) -> bool:
    """Of a place that only the first rank reaches: whether each node's first does, as under `local_rank == 0`."""
    if point.rank_branch is None:
        return False
    above = (
        Site(frame.module, test)
        for frame, node in point.stack()
        for test, _ in exemptions.tests_above(frame.module, node)
    )
    parts = (part for module, test in (point.rank_branch, *above) for part in _operands(Site(module, test)))
    return {_is_local(query, part) for part in parts} - {None} == {True}


def _operands(test: Site) -> Iterator[Site]:
    module, node = test
    if isinstance(node, ast.BoolOp):
        yield from (part for operand in node.values for part in _operands(Site(module, operand)))
    elif isinstance(node, ast.UnaryOp):
        yield from _operands(Site(module, node.operand))
    else:
        yield test


def _is_local(query: Query, test: Site) -> bool | None:
    """None if it is no test of a rank."""
    name = last_name(test.node)
    if seen := [one.is_local for one in query.trace.rank_tests if _decides(one, test.node, name)]:
        return all(seen)
    if any(libraries.has_trait(f"{package}.{name}", Trait.PER_NODE) for package in libraries.PACKAGES):
        return True
    return False if any(map(guesses.is_about_ranks, test.references.names)) else None


def _decides(comparison: RankTest, test: ast.AST, name: str) -> bool:
    """Whether it is the test itself, is returned by a call there, or was kept under the name that is tested."""
    for frame, node in comparison.point.stack():
        statement = frame.module.statement_of(node)
        if node is test:
            return True
        if not isinstance(statement, ast.Return):
            return isinstance(statement, ast.Assign | ast.AnnAssign) and name in map(last_name, targets(statement))
    return False
