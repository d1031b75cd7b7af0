"""Giving a function's parameters their values."""

from __future__ import annotations

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.objects import Frame, Function, Object
from ddpfix.flow.index.syntax import parameters_of
from ddpfix.flow.interp import containers, inputs, scopes
from ddpfix.flow.interp.state import RootState


def bind(state: RootState, frame: Frame, function: Function, arguments: Arguments) -> None:
    signature = function.node.args
    count = len(signature.posonlyargs) + len(signature.args)
    keywords = dict(arguments.keywords)
    for index, (parameter, default) in enumerate(parameters_of(signature)):
        name = parameter.arg
        value = (
            arguments.positional[index] if index < min(count, len(arguments.positional)) else keywords.pop(name, None)
        )
        if value is None and default is not None and not arguments.is_open:
            value = scopes.resolve(
                state, function.defaults.get(default) or scopes.evaluate_in(state, function.scope, default)
            )
        elif value is None:
            value = inputs.named(state, name)
            if isinstance(value, Object):
                value.created_under = state.path
                state.hooks.on_unknown_argument(state, function, parameter, value)
        elif value is not frame.receiver:
            value = state.passing(value, arguments.node, f"passed to {_spoken(function)}()")
        frame.fields[name] = value = state.hooks.bind(state, name, value, parameter) or value
        if value.relevance:
            frame.tracked_fields |= {name}
    if signature.vararg:
        rest = frame.fields[signature.vararg.arg] = containers.sequence(state, arguments.positional[count:])
        rest.closed = not arguments.is_open
    if signature.kwarg:
        more = frame.fields[signature.kwarg.arg] = containers.dictionary(state, keywords.items())
        more.closed = not arguments.is_open


def _spoken(function: Function) -> str:
    return function.owner.label if function.owner and function.name == "__init__" else function.name
