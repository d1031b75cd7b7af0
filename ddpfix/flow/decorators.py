"""What decorators do to a call: keep it to one rank, or turn gradients off. Others change nothing here."""

from __future__ import annotations

import ast

from ddpfix.flow import calls, expressions, naming, scopes
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import decorators_of
from ddpfix.flow.conditions import FIRST_PROCESS, Sort
from ddpfix.flow.modules import DEFS
from ddpfix.flow.state import Run
from ddpfix.flow.values import Function, Partial, Value, possible

_GRAD_MODES = frozenset({"no_grad", "inference_mode", "enable_grad"})
_KEEPS_TO_ONE_RANK = frozenset({"only", "on"})


def take_effect(run: Run, function: Function) -> None:
    """On entering a function, apply the decorators that are known by their names."""
    for name in decorators_of(function):
        if name in _GRAD_MODES:
            run.grad = name == "enable_grad"
        elif naming.is_launch_like(name) and naming.pieces(name) & _KEEPS_TO_ONE_RANK:
            run.path = run.logic.both(run.path, FIRST_PROCESS)
    if function.has_unclear_guard or "singledispatch" in decorators_of(function):
        run.path = run.logic.both(run.path, run.logic.atom(Sort.LAUNCH))


def applied_to(run: Run, function: Function) -> Value:
    """What the project's own decorators make of a function."""
    if not isinstance(function.node, DEFS) or not function.node.decorator_list:
        return function
    plain = Function(function.node, function.scope)
    plain.owner, plain.decorated = function.owner, plain
    function.decorated = function
    result: Value = plain
    for decorator in reversed(function.node.decorator_list):
        maker = scopes.evaluate_in(
            run, function.scope, decorator.func if isinstance(decorator, ast.Call) else decorator
        )
        if isinstance(maker, Function) and _changes_calls(run, maker):
            made = _apply(run, function, decorator, result)
            if made and all(isinstance(option, Function | Partial) for option in possible(made)):
                result = made
            else:
                function.has_unclear_guard = plain.has_unclear_guard = True
    return function if result is plain else result


def _apply(run: Run, function: Function, decorator: ast.expr, inner: Value) -> Value | None:
    with scopes.elsewhere(run, function.scope):
        applied = expressions.evaluate(run, decorator)
        return calls.enter(run, applied, Arguments(decorator, [inner]), None) if isinstance(applied, Function) else None


def _changes_calls(run: Run, decorator: Function) -> bool:
    words = decorator.module.words(decorator.node)
    return run.relevance.reaches(decorator.module, decorator.node) or not words.isdisjoint(
        {*_GRAD_MODES, "rank", "module", "unwrap_model"}
    )
