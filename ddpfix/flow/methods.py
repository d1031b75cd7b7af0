"""Method calls. The receiver's alternatives are kept together where the method is one of `nn.Module`'s."""

from __future__ import annotations

import ast

from ddpfix.flow import (
    attributes,
    calls,
    candidates,
    checkpoints,
    containers,
    expressions,
    gradients,
    library,
    loaders,
    operators,
    options,
    outside,
    unknowns,
    uses,
    wrapping,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import ALWAYS
from ddpfix.flow.facts import Access, Effect, EpochSet, Use
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NONE,
    Alt,
    Checkpoint,
    Const,
    Container,
    Dict,
    External,
    Kind,
    Object,
    Super,
    Value,
    Weights,
    Wrapped,
    cores,
    data,
    layers,
    text_of,
)
from ddpfix.libraries.schema import Role
from ddpfix.libraries.torch import RETURNS_SELF

_TEXT_METHODS = {"lower": 0, "upper": 0, "strip": 0, "startswith": 1, "endswith": 1}
"""The methods of strings that are carried out, with how many arguments each takes."""


def call(run: Run, method: ast.Attribute, receiver: Value, arguments: Arguments) -> Value:
    """Call `method`, whose `value` has been evaluated to `receiver`."""
    name = method.attr
    if type(receiver) is External:
        return library.call(run, f"{receiver.dotted}.{name}", arguments)
    if name == "update" and isinstance(method.value, ast.Attribute) and method.value.attr == "__dict__":
        _update_fields(run, method.value, arguments)
    if name == "set_epoch":
        run.record(EpochSet(run.place(method), receiver))
        run.record(Use(run.place(method), Access.METHOD, name, receiver, method.value))
    use = uses.note(run, Access.METHOD, name, method, method.value, receiver)
    if inside := gradients.from_inside(run, use, arguments):
        return inside
    if name in _MODULE_METHODS and _is_module_call(receiver, name):
        return _call_module_method(run, method, receiver, arguments)
    return run.each(receiver, lambda option: _call_on(run, option, method, arguments))


def _update_fields(run: Run, namespace: ast.Attribute, arguments: Arguments) -> None:
    """`self.__dict__.update(...)`."""
    holder, given = expressions.evaluate(run, namespace.value), arguments.get(0)
    for wrapper in layers(holder):
        wrapper.takes_any_name = True
    for name, value in [*(given.fields.items() if isinstance(given, Dict) else ()), *arguments.keywords.items()]:
        if value is not holder and type(holder) is Object:
            attributes.write(run, namespace, namespace.value, holder, str(name), value)


_MODULE_METHODS = RETURNS_SELF | {"forward", "state_dict", "load_state_dict", "parameters", "named_parameters"}


def _is_module_call(receiver: Value, name: str) -> bool:
    found = list(cores(receiver))
    if name == "forward":
        return gradients.is_model(receiver)
    if "state_dict" in name and any(layer.cls and layer.cls.defines(name) for layer in layers(receiver)):
        return False
    return bool(found) and all(
        type(core) is Object
        and (core.cls is None or not core.cls.defines(name) or (core.cls.is_module and name in RETURNS_SELF))
        for core in found
    )


def _call_module_method(run: Run, method: ast.Attribute, model: Value, arguments: Arguments) -> Value:
    name = method.attr
    if name == "forward":
        return gradients.forward(run, model, arguments)
    if name == "state_dict":
        return data() if arguments.keywords.keys() - {"keep_vars"} else Weights(model, run.site(method))
    if name == "load_state_dict":
        gradients.sink(run, method, Effect.OVERWRITE, model.marks)
        checkpoints.load_into(run, model, method.value, arguments)
        return data()
    if name == "train" and (found := candidates.call_method(run, name, model, arguments)):
        return found
    is_freezing = isinstance(flag := arguments.get(0, "requires_grad"), Const) and not flag.value
    for core in cores(model):
        if isinstance(core, Object) and name in ("requires_grad_", "parameters", "named_parameters"):
            core.is_frozen = name == "requires_grad_" and is_freezing
            core.fields.setdefault("parameters", data())
    if name == "requires_grad_":
        gradients.sink(run, method, Effect.FREEZE, model.marks)
    return model if name in RETURNS_SELF else gradients.parameters(model, name)


def _call_on(run: Run, receiver: Value, method: ast.Attribute, arguments: Arguments) -> Value:
    name = method.attr
    if isinstance(receiver, Const):
        return _call_text_method(receiver, name, arguments)
    if isinstance(receiver, Super):
        return _call_super(run, receiver, method, arguments)
    if not isinstance(receiver, Object) or isinstance(receiver, Class):
        return calls.call(run, attributes.get(run, receiver, name, method), arguments)
    if isinstance(receiver, Container) and receiver.cls is None:
        return containers.call_method(run, receiver, name, arguments)
    if isinstance(receiver, Wrapped):
        return _call_on_wrapper(run, receiver, method, arguments)
    if receiver.wraps and (marks := gradients.bypass(run, receiver, Alt(ALWAYS, receiver), arguments.node, name)):
        return data(name, marks | _call_on_object(run, receiver, method, arguments).marks)
    return _call_on_object(run, receiver, method, arguments)


def _call_on_wrapper(run: Run, wrapped: Wrapped, method: ast.Attribute, arguments: Arguments) -> Value:
    name = method.attr
    if name == wrapped.wrapper.inner or name in wrapped.fields:
        return calls.call(run, attributes.get(run, wrapped, name, method), arguments)
    if not wrapping.owns(wrapped, name):
        return run.each(wrapped.inner, lambda inner: _call_on(run, inner, method, arguments))
    if name.endswith("_step"):
        return gradients.forward(run, wrapped, arguments)
    if name == "__setattr__" or name.startswith(("register_", "add_module")):
        wrapped.takes_any_name |= text_of(arguments.get(0)) is None and "hook" not in name
        if written := text_of(arguments.get(0)):
            run.replace(wrapped, written, data())
    result = data(name, arguments.marks | gradients.names_marks(wrapped, name))
    result.is_launch_like = name.startswith(("named_", "_get_name"))
    return result


def _call_on_object(run: Run, receiver: Object, method: ast.Attribute, arguments: Arguments) -> Value:
    name = method.attr
    held = receiver.fields.get(name)
    is_callable_field = held is not None and not (type(held) is Object and held.holder is receiver and not held.site)
    if is_callable_field or (receiver.cls and receiver.cls.defines(name)) or (held and held.weight):
        return calls.call(run, attributes.get(run, receiver, name, method), arguments)
    if receiver.is_model or receiver.is_frozen:
        attributes.note_inner_use(run, Access.METHOD, receiver, name, method)
    if receiver.kind is Kind.SERVICE and library.knows(f"{receiver.maker}.{name}"):
        return library.call(run, f"{receiver.maker}.{name}", arguments)
    if receiver.kind is Kind.PARSER:
        return options.call_method(run, receiver, name, arguments)
    if receiver.kind is Kind.PROCESS:
        return library.call_process_method(run, receiver, name, arguments)
    if receiver.kind is Kind.ENVIRON:
        return _call_on_environment(run, name, arguments)
    if receiver.kind in loaders.SAMPLERS:
        attributes.get(run, receiver, name, method)
    if isinstance(receiver, Checkpoint | Weights) and name == "items":
        return checkpoints.items(run, receiver)
    if isinstance(receiver, Checkpoint | Weights) and name in ("pop", "update", "clear") and not arguments.get(0):
        receiver.is_edited = True
    if name in ("div", "div_", "true_divide_") and arguments.positional:
        operators.note_division(run, method, arguments.positional[0])
    if receiver.cls is None and (found := candidates.call_method(run, name, receiver, arguments)):
        return found
    if receiver.cls and receiver.cls.stores(name):  # a field that holds something callable
        return calls.call(run, attributes.get(run, receiver, name, method), arguments)
    return unknowns.call(run, name, arguments, receiver)


def _call_on_environment(run: Run, name: str, arguments: Arguments) -> Value:
    first = arguments.get(0)
    if name in ("update", "setdefault"):
        outside.set_variables(
            run, [*arguments.keywords, *(first.fields if isinstance(first, Dict) else [text_of(first)])]
        )
    if name in ("get", "setdefault") and (key := text_of(first)):
        return outside.variable(run, key, arguments.get(1, "default") or NONE)
    return unknowns.call(run, name, arguments, run.environment)


def _call_super(run: Run, proxy: Super, method: ast.Attribute, arguments: Arguments) -> Value:
    instance = proxy.instance
    cls = instance if isinstance(instance, Class) else instance.cls if isinstance(instance, Object) else None
    if cls and cls.member(method.attr, proxy.after):
        return calls.call(run, attributes.get(run, proxy, method.attr, method), arguments)
    if method.attr == "__init__" and cls and isinstance(instance, Object):
        if isinstance(cls.meaning, Role) and cls.meaning in loaders.KINDS:
            loaders.construct(run, cls.meaning, instance, arguments)
        return NONE
    return unknowns.call(run, method.attr, arguments)


def _call_text_method(text: Const, name: str, arguments: Arguments) -> Value:
    given = [text_of(argument) for argument in arguments]
    if isinstance(text.value, str) and len(given) == _TEXT_METHODS.get(name) and None not in given:
        return Const(getattr(text.value, name)(*given))
    return data(str(text.value) if name == "format" else "")
