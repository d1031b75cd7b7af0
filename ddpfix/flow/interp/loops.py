"""Loops. A body is interpreted once, with the variables that it changes made unknown first."""

from __future__ import annotations

import ast
from dataclasses import replace

from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.builtin_objects import Seq
from ddpfix.flow.domain.facts import Break, Sink, Use
from ddpfix.flow.domain.objects import Frame, Loop, Wrapped, inner_models, unknown, wrappers_of
from ddpfix.flow.domain.values import NONE, Const, Guarded, Value, cases_of, possible
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.index.syntax import last_name, targets
from ddpfix.flow.index.syntax import statements as statements_in
from ddpfix.flow.interp import assignments, containers, expressions, statements
from ddpfix.flow.interp.state import RootState

_SHORT_BODY = 10
_SHORT_SEQUENCE = 4


def run_for(state: RootState, node: ast.For) -> None:
    iterable = expressions.evaluate(state, node.iter)
    entry, entered = state.path, state.logic.worlds[containers.may_have_items(state, iterable)]
    if entered in (ALWAYS, NEVER) or state.logic.both(entry, entered) == entry:
        return _run_for(state, node, iterable)
    state.path, state.frame.nesting = state.logic.both(entry, entered), state.frame.nesting + 1
    _run_for(state, node, iterable)
    state.path, state.frame.nesting = (
        state.logic.either(state.path, state.logic.without(entry, entered)),
        state.frame.nesting - 1,
    )
    return None


def _run_for(state: RootState, node: ast.For, iterable: Value) -> None:
    state.hooks.on_loop(state, node, iterable)
    items = expressions.iterate(state, node.iter, iterable)
    is_short = sum(1 for _ in statements_in(node.body)) <= _SHORT_BODY
    if items.exact is None and _is_one_of_short_sequences(state, iterable):
        entry, ends = state.path, NEVER
        for case in cases_of(iterable):
            state.path, state.frame.nesting = state.logic.both(entry, case.when), state.frame.nesting + 1
            if state.path != NEVER and isinstance(case.value, Seq):
                _repeat(state, node, list(case.value.fields.values()), is_unrolled=True)
            ends, state.frame.nesting = state.logic.either(ends, state.path), state.frame.nesting - 1
        state.path = ends
    elif items.exact is not None and len(items.exact) <= state.limits.unrolled and (is_short or iterable.relevance):
        # An empty list may have been filled where we did not look.
        _repeat(state, node, items.exact or [unknown()], is_unrolled=bool(items.exact))
    else:
        _repeat(state, node, [items.typical], is_unrolled=False)


def _is_one_of_short_sequences(state: RootState, value: Value) -> bool:
    if not isinstance(value, Guarded) or not value.relevance:
        return False
    options = [case.value for case in state.feasible(value)]
    return all(isinstance(one, Seq) and one.closed and 0 < len(one.fields) <= _SHORT_SEQUENCE for one in options)


def run_while(state: RootState, node: ast.While) -> None:
    _repeat(state, node, [unknown()], is_unrolled=False)


def _repeat(state: RootState, node: ast.For | ast.While, items: list[Value], is_unrolled: bool) -> None:
    frame, entry, outer = state.frame, state.path, state.loops
    exits, reads, wraps, journal = frame.exits, len(state.inner_reads), len(state.wraps), len(state.journal)
    loop = Loop(frame, node, is_unrolled)
    state.loops = (*outer, loop)
    if not is_unrolled:
        _forget_constants(state, node)
    alive = entry
    for item in items:
        alive = _run_body(state, loop, alive, item)
    if len(state.inner_reads) > reads and not is_unrolled:
        _follow_taints(state, loop, entry, items[0])
    if len(state.wraps) > wraps and not is_unrolled and _keeps_a_wrapper(state, state.wraps[wraps:], journal):
        _follow_wrappers(state, loop, alive, items[0])
    state.loops = outer
    state.path = state.logic.either(alive, loop.broken) if loop.has_returned else entry
    frame.exits = exits + loop.has_returned
    if node.orelse:
        after = state.path
        end = statements.run_branch(state, state.logic.without(after, loop.broken), node.orelse)
        state.path = after if frame.exits == exits else state.logic.either(end, loop.broken)


def _follow_taints(state: RootState, loop: Loop, path: Cond, item: Value) -> None:
    """Run a second pass, which may train on what the first left in a variable.

    It shows no new fault: a branch that is taken in one pass alone would seem to be taken again.
    """
    facts, known, first = state.trace.facts, set(state.inner_reads), len(state.trace.facts)
    _run_body(state, loop, path, item)
    facts[first:] = [fact for fact in facts[first:] if not isinstance(fact, Use) or fact.point.node in known]


def _keeps_a_wrapper(state: RootState, made: list[Wrapped], journal: int) -> bool:
    """Whether the first pass has left a model in a wrapper, under the name that it had before the loop."""
    before = {(holder, key): old for holder, key, old in reversed(state.journal[journal:])}
    return any(
        wrapper in made and not set(inner_models(wrapper)).isdisjoint(possible(old))
        for (holder, key), old in before.items()
        if old and (holder is state.frame or not isinstance(holder, Frame))
        for wrapper in wrappers_of(holder.fields.get(key, NONE))
    )


def _follow_wrappers(state: RootState, loop: Loop, path: Cond, item: Value) -> None:
    """Run a second pass, and keep of it the uses that meet a wrapper in every later pass, and what comes of them."""
    logic, frame, facts = state.logic, state.frame, state.trace.facts
    atoms, first, wraps, journal = len(logic.atoms), len(facts), len(state.wraps), len(state.journal)
    ruled_out, returns = state.ruled_out, len(frame.returns)
    _run_body(state, replace(loop), path, item if item.relevance else unknown(taints=item.taints))
    state.undo(journal)
    state.ruled_out, frame.returns[returns:] = ruled_out, []
    for wrapper in state.wraps[wraps:]:
        wrapper.is_undone = True

    def is_in_every_pass(use: Use) -> bool:
        tests = logic.support(use.point.path) - logic.support(path)
        return all(index < atoms and logic.atoms[index].kind is not AtomKind.DATA for index in tests)

    facts[first:] = [
        fact
        for fact in facts[first:]
        if isinstance(fact, Sink) or (isinstance(fact, Use) and fact.blocked and is_in_every_pass(fact))
    ]


def _run_body(state: RootState, loop: Loop, path: Cond, item: Value) -> Cond:
    """Run one pass, and tell where the loop goes on after it."""
    node, frame, logic = loop.node, state.frame, state.logic
    returns = len(frame.returns)
    state.path = path
    if isinstance(node, ast.While):
        holds = expressions.test(state, node.test)
        state.path = logic.both(path, logic.worlds[holds] if _is_counting(node) else holds)
    elif path != NEVER:
        assignments.assign(state, node.target, item)
    if state.path == path and not frame.nesting and not _leaves(node):
        statements.run_block(state, node.body)
    else:
        statements.run_branch(state, state.path, node.body)
    for case in frame.returns[returns:]:
        loop.has_returned = True
        path = logic.without(path, case.when)
    return logic.without(path, loop.broken)


def _is_counting(node: ast.While) -> bool:
    """Such a test is taken to hold at first, so that what the body binds is bound."""
    return isinstance(node.test, ast.Compare) and isinstance(node.test.ops[0], ast.Lt | ast.LtE)


def _leaves(node: ast.For | ast.While) -> bool:
    return any(isinstance(statement, ast.Break | ast.Continue) for statement in statements_in(node.body))


def _forget_constants(state: RootState, node: ast.For | ast.While) -> None:
    frame = state.frame
    for target in (target for statement in statements_in(node.body) for target in targets(statement)):
        old = frame.fields.get(target.id) if isinstance(target, ast.Name) else None
        if old and not old.relevance and all(isinstance(option, Const) for option in possible(old)):
            state.replace(frame, last_name(target), unknown(last_name(target)))


def leave(state: RootState, node: ast.Break | ast.Continue) -> None:
    if isinstance(node, ast.Break) and state.loops:
        if state.trace.facts:  # else the loop holds nothing that other ranks could wait in
            state.record(Break(state.point(node)))
        state.loops[-1].broken = state.logic.either(state.loops[-1].broken, state.path)
    state.frame.exits += 1
    state.path = NEVER
