"""`with` statements. The body of one on a project's `@contextmanager` runs at that function's `yield`."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.builtin_objects import Seq
from ddpfix.flow.domain.facts import Access
from ddpfix.flow.domain.values import Value
from ddpfix.flow.domain.worlds import NEVER
from ddpfix.flow.interp import assignments, containers, expressions, statements
from ddpfix.flow.interp.state import PendingWith, RootState


def run_with(state: RootState, node: ast.With) -> None:
    frame, grad, outer, exits = state.frame, state.grad, state.pending_with, state.frame.exits
    pending_with = state.pending_with = PendingWith(frame, node, state.path)
    for item in node.items:
        manager = expressions.evaluate(state, item.context_expr)
        if pending_with.entered == NEVER:
            _enter(state, item, manager)
    state.pending_with = outer
    # The body is still due where no `yield` has run it.
    rest = state.logic.without(state.path, pending_with.entered)
    if pending_with.entered == NEVER:
        _run_body(state, node)
    else:
        end = statements.run_branch(state, rest, node.body)
        state.path = pending_with.path if exits == frame.exits else state.logic.either(pending_with.ended, end)
    state.grad = grad


def _enter(state: RootState, item: ast.withitem, manager: Value) -> None:
    state.hooks.use(state, Access.CONTEXT, "", item.context_expr, item.context_expr, manager, None)
    state.hooks.on_with(state, manager)
    if item.optional_vars:
        is_generator = isinstance(manager, Seq) and manager.type_name == "generator"
        assignments.assign(
            state, item.optional_vars, containers.items_of(state, manager).typical if is_generator else manager
        )


def _run_body(state: RootState, node: ast.With) -> None:
    first = node.items[0].context_expr
    if isinstance(first, ast.Call) and state.frame.module.name_of(first) == "suppress":
        handler = ast.ExceptHandler(type=ast.Tuple(elts=first.args), name=None, body=[ast.Pass()])
        statements.run_try(state, ast.Try(body=node.body, handlers=[handler], orelse=[], finalbody=[]))
    else:
        statements.run_block(state, node.body)


def at_yield(state: RootState, value: Value) -> None:
    """Run the body of the `with` statement that waits for this generator, if one does."""
    pending_with, generator, path = state.pending_with, state.frame, state.path
    if (
        not pending_with
        or generator.caller is not pending_with.frame
        or generator.call is not pending_with.node.items[-1].context_expr
    ):
        return
    tries, grad = state.tries, state.grad
    state.frame, state.pending_with = pending_with.frame, None
    state.frame.nesting += path != pending_with.path
    if target := pending_with.node.items[-1].optional_vars:
        assignments.assign(state, target, value)
    statements.run_block(state, pending_with.node.body)
    state.frame.nesting -= path != pending_with.path
    pending_with.entered = state.logic.either(pending_with.entered, path)
    pending_with.ended = state.logic.either(pending_with.ended, state.path)
    state.frame, state.pending_with, state.path, state.tries, state.grad = generator, pending_with, path, tries, grad
