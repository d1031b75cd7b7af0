"""`with` statements. The body of one on a project's `@contextmanager` runs at that function's `yield`."""

from __future__ import annotations

import ast

from ddpfix.flow import assignments, containers, expressions, statements, uses
from ddpfix.flow.conditions import NEVER
from ddpfix.flow.facts import Access
from ddpfix.flow.frames import Waiting
from ddpfix.flow.modules import last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import FALSE, Kind, Object, Seq, Value, possible


def run_with(run: Run, node: ast.With) -> None:
    frame, grad, outer, exits = run.frame, run.grad, run.waiting, run.frame.exits
    waiting = run.waiting = Waiting(frame, node, run.path)
    for item in node.items:
        manager = expressions.evaluate(run, item.context_expr)
        if waiting.entered == NEVER:
            _enter(run, item, manager)
    run.waiting = outer
    # The body is still due where no `yield` has run it.
    rest = run.logic.without(run.path, waiting.entered)
    if waiting.entered == NEVER:
        _run_body(run, node)
    else:
        end = statements.run_branch(run, rest, node.body)
        run.path = waiting.path if exits == frame.exits else run.logic.either(waiting.ended, end)
    run.grad = grad


def _enter(run: Run, item: ast.withitem, manager: Value) -> None:
    uses.note(run, Access.CONTEXT, "", item.context_expr, item.context_expr, manager)
    options = list(possible(manager))
    modes = [one for one in options if isinstance(one, Object) and one.kind is Kind.GRAD_MODE]
    if modes:
        run.grad = len(modes) < len(options) or any(mode.fields["enabled"] is not FALSE for mode in modes)
    if item.optional_vars:
        is_generator = isinstance(manager, Seq) and manager.label == "generator"
        assignments.assign(
            run, item.optional_vars, containers.items_of(run, manager).typical if is_generator else manager
        )


def _run_body(run: Run, node: ast.With) -> None:
    first = node.items[0].context_expr
    if isinstance(first, ast.Call) and last_name(first.func) == "suppress":
        handler = ast.ExceptHandler(type=ast.Tuple(elts=first.args), name=None, body=[ast.Pass()])
        statements.run_try(run, ast.Try(body=node.body, handlers=[handler], orelse=[], finalbody=[]))
    else:
        statements.run_block(run, node.body)


def at_yield(run: Run, value: Value) -> None:
    """Run the body of the `with` statement that waits for this generator, if one does."""
    waiting, generator, path = run.waiting, run.frame, run.path
    if (
        not waiting
        or generator.caller is not waiting.frame
        or generator.call is not waiting.node.items[-1].context_expr
    ):
        return
    attempts, grad = run.attempts, run.grad
    run.frame, run.waiting = waiting.frame, None
    run.frame.nesting += path != waiting.path
    if target := waiting.node.items[-1].optional_vars:
        assignments.assign(run, target, value)
    statements.run_block(run, waiting.node.body)
    run.frame.nesting -= path != waiting.path
    waiting.entered = run.logic.either(waiting.entered, path)
    waiting.ended = run.logic.either(waiting.ended, run.path)
    run.frame, run.waiting, run.path, run.attempts, run.grad = generator, waiting, path, attempts, grad
