"""Loops. A body is interpreted once, with the variables that it changes made unknown first."""

from __future__ import annotations

import ast

from ddpfix.flow import assignments, containers, expressions, loaders, statements
from ddpfix.flow.conditions import ALWAYS, NEVER, Cond
from ddpfix.flow.facts import Break, Use
from ddpfix.flow.frames import Loop
from ddpfix.flow.modules import last_name, span_of, targets
from ddpfix.flow.modules import statements as statements_in
from ddpfix.flow.state import Run
from ddpfix.flow.values import Choice, Const, Seq, Value, alts_of, data, possible

_SHORT_BODY = 12
_SHORT_SEQUENCE = 4


def run_for(run: Run, node: ast.For) -> None:
    iterable = expressions.evaluate(run, node.iter)
    entry, entered = run.path, run.logic.worlds[containers.may_have_items(run, iterable)]
    if entered in (ALWAYS, NEVER) or run.logic.both(entry, entered) == entry:
        return _run_for(run, node, iterable)
    run.path, run.frame.nesting = run.logic.both(entry, entered), run.frame.nesting + 1
    _run_for(run, node, iterable)
    run.path, run.frame.nesting = run.logic.either(run.path, run.logic.without(entry, entered)), run.frame.nesting - 1
    return None


def _run_for(run: Run, node: ast.For, iterable: Value) -> None:
    loaders.note_loop(run, node, iterable)
    items = expressions.iterate(run, node.iter, iterable)
    is_short = span_of(node).end_line - node.lineno < _SHORT_BODY
    if items.exact is None and _is_choice_of_short_sequences(run, iterable):
        entry, ends = run.path, NEVER
        for alt in alts_of(iterable):
            run.path, run.frame.nesting = run.logic.both(entry, alt.when), run.frame.nesting + 1
            if run.path != NEVER and isinstance(alt.value, Seq):
                _repeat(run, node, list(alt.value.fields.values()), is_unrolled=True)
            ends, run.frame.nesting = run.logic.either(ends, run.path), run.frame.nesting - 1
        run.path = ends
    elif items.exact is not None and len(items.exact) <= expressions.MOST_UNROLLED and (is_short or iterable.weight):
        # An empty list may have been filled where we did not look.
        _repeat(run, node, items.exact or [data()], is_unrolled=bool(items.exact))
    else:
        _repeat(run, node, [items.typical], is_unrolled=False)


def _is_choice_of_short_sequences(run: Run, value: Value) -> bool:
    if not isinstance(value, Choice) or not value.weight:
        return False
    options = [alt.value for alt in run.feasible(value)]
    return all(isinstance(one, Seq) and one.closed and 0 < len(one.fields) <= _SHORT_SEQUENCE for one in options)


def run_while(run: Run, node: ast.While) -> None:
    _repeat(run, node, [data()], is_unrolled=False)


def _repeat(run: Run, node: ast.For | ast.While, items: list[Value], is_unrolled: bool) -> None:
    frame, entry, outer = run.frame, run.path, run.loops
    exits, reads = frame.exits, len(run.inner_reads)
    loop = Loop(frame, node, is_unrolled)
    run.loops = (*outer, loop)
    if not is_unrolled:
        _forget_constants(run, node)
    alive = entry
    for item in items:
        alive = _run_body(run, loop, alive, item)
    if len(run.inner_reads) > reads and not is_unrolled:
        _follow_marks(run, loop, entry, items[0])
    run.loops = outer
    run.path = run.logic.either(alive, loop.broken) if loop.has_returned else entry
    frame.exits = exits + loop.has_returned
    if node.orelse:
        after = run.path
        end = statements.run_branch(run, run.logic.without(after, loop.broken), node.orelse)
        run.path = after if frame.exits == exits else run.logic.either(end, loop.broken)


def _follow_marks(run: Run, loop: Loop, path: Cond, item: Value) -> None:
    """Run a second pass, which may train on what the first left in a variable.

    It shows no new fault: a branch that is taken in one pass alone would seem to be taken again.
    """
    facts, known, first = run.episode.facts, set(run.inner_reads), len(run.episode.facts)
    _run_body(run, loop, path, item)
    facts[first:] = [fact for fact in facts[first:] if not isinstance(fact, Use) or fact.place.node in known]


def _run_body(run: Run, loop: Loop, path: Cond, item: Value) -> Cond:
    """Run one pass, and tell where the loop goes on after it."""
    node, frame, logic = loop.node, run.frame, run.logic
    returns = len(frame.returns)
    run.path = path
    if isinstance(node, ast.While):
        holds = expressions.test(run, node.test)
        run.path = logic.both(path, logic.worlds[holds] if _is_counting(node) else holds)
    elif path != NEVER:
        assignments.assign(run, node.target, item)
    if run.path == path and not frame.nesting and not _leaves(node):
        statements.run_block(run, node.body)
    else:
        statements.run_branch(run, run.path, node.body)
    for alt in frame.returns[returns:]:
        loop.has_returned = True
        path = logic.without(path, alt.when)
    return logic.without(path, loop.broken)


def _is_counting(node: ast.While) -> bool:
    """Such a test is taken to hold at first, so that what the body binds is bound."""
    return isinstance(node.test, ast.Compare) and isinstance(node.test.ops[0], ast.Lt | ast.LtE)


def _leaves(node: ast.For | ast.While) -> bool:
    return any(isinstance(statement, ast.Break | ast.Continue) for statement in statements_in(node.body))


def _forget_constants(run: Run, node: ast.For | ast.While) -> None:
    frame = run.frame
    for target in (target for statement in statements_in(node.body) for target in targets(statement)):
        old = frame.fields.get(target.id) if isinstance(target, ast.Name) else None
        if old and not old.weight and all(isinstance(option, Const) for option in possible(old)):
            run.replace(frame, last_name(target), data(last_name(target)))


def leave(run: Run, node: ast.Break | ast.Continue) -> None:
    if isinstance(node, ast.Break) and run.loops:
        if run.episode.facts:  # else the loop holds nothing that other ranks could wait in
            run.record(Break(run.place(node)))
        run.loops[-1].broken = run.logic.either(run.loops[-1].broken, run.path)
    run.frame.exits += 1
    run.path = NEVER
