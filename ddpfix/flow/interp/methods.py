"""Method calls. The receiver's alternatives are kept together where the method is one of `nn.Module`'s."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.facts import Access, Effect, EpochSet, Use
from ddpfix.flow.domain.values import (
    NONE,
    Case,
    Checkpoint,
    Const,
    Container,
    Dict,
    External,
    Kind,
    Object,
    StateDict,
    Super,
    Value,
    Wrapped,
    inner_models,
    text_of,
    unknown,
    wrappers_of,
)
from ddpfix.flow.domain.worlds import ALWAYS
from ddpfix.flow.interp import attributes, calls, containers, dispatch, expressions, operators
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import registry, unknown_calls
from ddpfix.flow.semantics.python import parsers
from ddpfix.flow.semantics.torch import autograd, checkpoints, launch, loaders, uses, wrapping
from ddpfix.libraries.schema import Role
from ddpfix.libraries.torch import RETURNS_SELF

_TEXT_METHODS = {"lower": 0, "upper": 0, "strip": 0, "startswith": 1, "endswith": 1}
"""The methods of strings that are carried out, with how many arguments each takes."""


def call(state: RootState, method: ast.Attribute, receiver: Value, arguments: Arguments) -> Value:
    """Call `method`, whose `value` has been evaluated to `receiver`."""
    name = method.attr
    if type(receiver) is External:
        return registry.call(state, f"{receiver.dotted}.{name}", arguments)
    if name == "update" and isinstance(method.value, ast.Attribute) and method.value.attr == "__dict__":
        _update_fields(state, method.value, arguments)
    if name == "set_epoch":
        state.record(EpochSet(state.point(method), receiver))
        state.record(Use(state.point(method), Access.METHOD, name, receiver, method.value))
    use = uses.note(state, Access.METHOD, name, method, method.value, receiver)
    if inside := autograd.from_inside(state, use, arguments):
        return inside
    if name in _MODULE_METHODS and _is_module_call(receiver, name):
        return _call_module_method(state, method, receiver, arguments)
    return state.each(receiver, lambda option: _call_on(state, option, method, arguments))


def _update_fields(state: RootState, namespace: ast.Attribute, arguments: Arguments) -> None:
    """`self.__dict__.update(...)`."""
    holder, given = expressions.evaluate(state, namespace.value), arguments.get(0)
    for wrapper in wrappers_of(holder):
        wrapper.takes_any_name = True
    for name, value in [*(given.fields.items() if isinstance(given, Dict) else ()), *arguments.keywords.items()]:
        if value is not holder and type(holder) is Object:
            attributes.write(state, namespace, namespace.value, holder, str(name), value)


_MODULE_METHODS = RETURNS_SELF | {"forward", "state_dict", "load_state_dict", "parameters", "named_parameters"}


def _is_module_call(receiver: Value, name: str) -> bool:
    found = list(inner_models(receiver))
    if name == "forward":
        return autograd.is_model(receiver)
    if "state_dict" in name and any(wrapper.cls and wrapper.cls.defines(name) for wrapper in wrappers_of(receiver)):
        return False
    return bool(found) and all(
        type(bare) is Object
        and (bare.cls is None or not bare.cls.defines(name) or (bare.cls.is_module and name in RETURNS_SELF))
        for bare in found
    )


def _call_module_method(state: RootState, method: ast.Attribute, model: Value, arguments: Arguments) -> Value:
    name = method.attr
    if name == "forward":
        return autograd.forward(state, model, arguments)
    if name == "state_dict":
        return unknown() if arguments.keywords.keys() - {"keep_vars"} else StateDict(model, state.site(method))
    if name == "load_state_dict":
        autograd.sink(state, method, Effect.OVERWRITE, model.taints)
        checkpoints.load_into(state, model, method.value, arguments)
        return unknown()
    if name == "train" and (found := dispatch.call_method(state, name, model, arguments)):
        return found
    is_freezing = isinstance(flag := arguments.get(0, "requires_grad"), Const) and not flag.value
    for bare in inner_models(model):
        if isinstance(bare, Object) and name in ("requires_grad_", "parameters", "named_parameters"):
            bare.is_frozen = name == "requires_grad_" and is_freezing
            bare.fields.setdefault("parameters", unknown())
    if name == "requires_grad_":
        autograd.sink(state, method, Effect.FREEZE, model.taints)
    return model if name in RETURNS_SELF else autograd.parameters(model, name)


def _call_on(state: RootState, receiver: Value, method: ast.Attribute, arguments: Arguments) -> Value:
    name = method.attr
    if isinstance(receiver, Const):
        return _call_text_method(receiver, name, arguments)
    if isinstance(receiver, Super):
        return _call_super(state, receiver, method, arguments)
    if not isinstance(receiver, Object) or isinstance(receiver, Class):
        return calls.call(state, attributes.get(state, receiver, name, method), arguments)
    if isinstance(receiver, Container) and receiver.cls is None:
        return containers.call_method(state, receiver, name, arguments)
    if isinstance(receiver, Wrapped):
        return _call_on_wrapper(state, receiver, method, arguments)
    if receiver.wraps and (taints := autograd.bypass(state, receiver, Case(ALWAYS, receiver), arguments.node, name)):
        return unknown(name, taints | _call_on_object(state, receiver, method, arguments).taints)
    return _call_on_object(state, receiver, method, arguments)


def _call_on_wrapper(state: RootState, wrapped: Wrapped, method: ast.Attribute, arguments: Arguments) -> Value:
    name = method.attr
    if name == wrapped.spec.inner or name in wrapped.fields:
        return calls.call(state, attributes.get(state, wrapped, name, method), arguments)
    if not wrapping.owns(wrapped, name):
        return state.each(wrapped.inner, lambda inner: _call_on(state, inner, method, arguments))
    if name.endswith("_step"):
        return autograd.forward(state, wrapped, arguments)
    if name == "__setattr__" or name.startswith(("register_", "add_module")):
        wrapped.takes_any_name |= text_of(arguments.get(0)) is None and "hook" not in name
        if written := text_of(arguments.get(0)):
            state.replace(wrapped, written, unknown())
    result = unknown(name, arguments.taints | autograd.names_taints(wrapped, name))
    result.is_launch_like = name.startswith(("named_", "_get_name"))
    return result


def _call_on_object(state: RootState, receiver: Object, method: ast.Attribute, arguments: Arguments) -> Value:
    name = method.attr
    held = receiver.fields.get(name)
    is_callable_field = held is not None and not (type(held) is Object and held.holder is receiver and not held.site)
    if is_callable_field or (receiver.cls and receiver.cls.defines(name)) or (held and held.relevance):
        return calls.call(state, attributes.get(state, receiver, name, method), arguments)
    if receiver.is_model or receiver.is_frozen:
        attributes.note_inner_use(state, Access.METHOD, receiver, name, method)
    if receiver.kind is Kind.LIBRARY_OBJECT and registry.knows(f"{receiver.maker}.{name}"):
        return registry.call(state, f"{receiver.maker}.{name}", arguments)
    if receiver.kind is Kind.PARSER:
        return parsers.call_method(state, receiver, name, arguments)
    if receiver.kind is Kind.PROCESS:
        return registry.call_process_method(state, receiver, name, arguments)
    if receiver.kind is Kind.ENVIRON:
        return _call_on_environment(state, name, arguments)
    if receiver.kind in loaders.SAMPLERS:
        attributes.get(state, receiver, name, method)
    if isinstance(receiver, Checkpoint | StateDict) and name == "items":
        return checkpoints.items(state, receiver)
    if isinstance(receiver, Checkpoint | StateDict) and name in ("pop", "update", "clear") and not arguments.get(0):
        receiver.is_edited = True
    if name in ("div", "div_", "true_divide_") and arguments.positional:
        operators.note_division(state, method, arguments.positional[0])
    if receiver.cls is None and (found := dispatch.call_method(state, name, receiver, arguments)):
        return found
    if receiver.cls and receiver.cls.stores(name):  # a field that holds something callable
        return calls.call(state, attributes.get(state, receiver, name, method), arguments)
    return unknown_calls.call(state, name, arguments, receiver)


def _call_on_environment(state: RootState, name: str, arguments: Arguments) -> Value:
    first = arguments.get(0)
    if name in ("update", "setdefault"):
        launch.set_variables(
            state, [*arguments.keywords, *(first.fields if isinstance(first, Dict) else [text_of(first)])]
        )
    if name in ("get", "setdefault") and (key := text_of(first)):
        return launch.variable(state, key, arguments.get(1, "default") or NONE)
    return unknown_calls.call(state, name, arguments, state.environment)


def _call_super(state: RootState, proxy: Super, method: ast.Attribute, arguments: Arguments) -> Value:
    instance = proxy.instance
    cls = instance if isinstance(instance, Class) else instance.cls if isinstance(instance, Object) else None
    if cls and cls.member(method.attr, proxy.after):
        return calls.call(state, attributes.get(state, proxy, method.attr, method), arguments)
    if method.attr == "__init__" and cls and isinstance(instance, Object):
        if isinstance(cls.meaning, Role) and cls.meaning in loaders.KINDS:
            loaders.construct(state, cls.meaning, instance, arguments)
        return NONE
    return unknown_calls.call(state, method.attr, arguments)


def _call_text_method(text: Const, name: str, arguments: Arguments) -> Value:
    given = [text_of(argument) for argument in arguments]
    if isinstance(text.value, str) and len(given) == _TEXT_METHODS.get(name) and None not in given:
        return Const(getattr(text.value, name)(*given))
    return unknown(str(text.value) if name == "format" else "")
