"""Giving a function's parameters their values."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import Function, Object, unknown
from ddpfix.flow.index.syntax import last_name, parameters_of
from ddpfix.flow.interp import containers, scopes
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import launch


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
            value = launch.named(state, name)
            if isinstance(value, Object):
                value.created_under = state.path
                if _is_annotated_as_model(state, function, parameter):
                    value.fields["parameters"] = unknown()
        elif value is not frame.receiver:
            value = state.passing(value, arguments.node, f"passed to {_spoken(function)}()")
        frame.fields[name] = value = scopes.refine_by_name(state, name, value)
        if value.relevance:
            frame.tracked_fields |= {name}
    if signature.vararg:
        rest = frame.fields[signature.vararg.arg] = containers.sequence(state, arguments.positional[count:])
        rest.closed = not arguments.is_open
    if signature.kwarg:
        more = frame.fields[signature.kwarg.arg] = containers.dictionary(state, keywords.items())
        more.closed = not arguments.is_open


def _is_annotated_as_model(state: RootState, function: Function, parameter: ast.arg) -> bool:
    if not isinstance(parameter.annotation, ast.Name | ast.Attribute):
        return False
    name = last_name(parameter.annotation)
    is_defined_here = name[:1].isupper() and "prepare" in function.module.words(function.node)
    return name == "Module" or (
        is_defined_here and isinstance(cls := scopes.find(state, function.scope, name), Class) and cls.is_module
    )


def _spoken(function: Function) -> str:
    return function.owner.label if function.owner and function.name == "__init__" else function.name
