"""Giving a function's parameters their values."""

from __future__ import annotations

import ast

from ddpfix.flow import containers, outside, scopes
from ddpfix.flow.arguments import Arguments, parameters_of
from ddpfix.flow.classes import Class
from ddpfix.flow.frames import Frame
from ddpfix.flow.modules import last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import Function, Object, data


def bind(run: Run, frame: Frame, function: Function, arguments: Arguments) -> None:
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
                run, function.defaults.get(default) or scopes.evaluate_in(run, function.scope, default)
            )
        elif value is None:
            value = outside.unknown(run, name)
            if isinstance(value, Object):
                value.born = run.path
                if _is_annotated_as_model(run, function, parameter):
                    value.fields["parameters"] = data()
        elif value is not frame.receiver:
            value = run.passing(value, arguments.node, f"passed to {_spoken(function)}()")
        frame.fields[name] = value = scopes.christen(run, name, value)
        if value.weight:
            frame.hot |= {name}
    if signature.vararg:
        rest = frame.fields[signature.vararg.arg] = containers.sequence(run, arguments.positional[count:])
        rest.closed = not arguments.is_open
    if signature.kwarg:
        more = frame.fields[signature.kwarg.arg] = containers.dictionary(run, keywords.items())
        more.closed = not arguments.is_open


def _is_annotated_as_model(run: Run, function: Function, parameter: ast.arg) -> bool:
    if not isinstance(parameter.annotation, ast.Name | ast.Attribute):
        return False
    name = last_name(parameter.annotation)
    is_defined_here = name[:1].isupper() and "prepare" in function.module.words(function.node)
    return name == "Module" or (
        is_defined_here and isinstance(cls := scopes.find(run, function.scope, name), Class) and cls.is_module
    )


def _spoken(function: Function) -> str:
    return function.owner.label if function.owner and function.name == "__init__" else function.name
