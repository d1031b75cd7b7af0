"""What decorators do to a call: keep it to one rank, or turn gradients off. Others change nothing here."""

from __future__ import annotations

import ast

from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.classes import decorators_of
from ddpfix.flow.domain.values import Function, Partial, Value, possible
from ddpfix.flow.domain.worlds import FIRST_PROCESS
from ddpfix.flow.index.syntax import DEFS
from ddpfix.flow.interp import calls, expressions, scopes
from ddpfix.flow.interp.state import RootState

_GRAD_MODES = frozenset({"no_grad", "inference_mode", "enable_grad"})
_KEEPS_TO_ONE_RANK = frozenset({"only", "on"})


def take_effect(state: RootState, function: Function) -> None:
    """On entering a function, apply the decorators that are known by their names."""
    for name in decorators_of(function):
        if name in _GRAD_MODES:
            state.grad = name == "enable_grad"
        elif guesses.is_launch_like(name) and guesses.pieces(name) & _KEEPS_TO_ONE_RANK:
            state.path = state.logic.both(state.path, FIRST_PROCESS)
    if function.has_unclear_guard or "singledispatch" in decorators_of(function):
        state.path = state.logic.both(state.path, state.logic.atom(AtomKind.LAUNCH))


def applied_to(state: RootState, function: Function) -> Value:
    """What the project's own decorators make of a function."""
    if not isinstance(function.node, DEFS) or not function.node.decorator_list:
        return function
    plain = Function(function.node, function.scope)
    plain.owner, plain.decorated = function.owner, plain
    function.decorated = function
    result: Value = plain
    for decorator in reversed(function.node.decorator_list):
        maker = scopes.evaluate_in(
            state, function.scope, decorator.func if isinstance(decorator, ast.Call) else decorator
        )
        if isinstance(maker, Function) and _changes_calls(state, maker):
            made = _apply(state, function, decorator, result)
            if made and all(isinstance(option, Function | Partial) for option in possible(made)):
                result = made
            else:
                function.has_unclear_guard = plain.has_unclear_guard = True
    return function if result is plain else result


def _apply(state: RootState, function: Function, decorator: ast.expr, inner: Value) -> Value | None:
    with scopes.elsewhere(state, function.scope):
        applied = expressions.evaluate(state, decorator)
        return (
            calls.enter(state, applied, Arguments(decorator, [inner]), None) if isinstance(applied, Function) else None
        )


def _changes_calls(state: RootState, decorator: Function) -> bool:
    words = decorator.module.words(decorator.node)
    return state.index.reaches(decorator.module, decorator.node) or not words.isdisjoint(
        {*_GRAD_MODES, "rank", "module", "unwrap_model"}
    )
