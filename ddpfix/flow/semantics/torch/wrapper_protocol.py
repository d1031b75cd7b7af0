"""What a wrapper answers when it is asked for an attribute, a method or its class, and what a bare model does."""

from __future__ import annotations

import ast

from ddpfix import libraries
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.objects import Class, Kind, Object, Wrapped, unknown
from ddpfix.flow.domain.values import Const, External, Partial, Relevance, Value, text_of
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import attributes, containers, inputs, methods, operators
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import autograd, uses, wrapping
from ddpfix.libraries.schema import Role

_SIGNS_OF_A_WRAPPER = uses.WRAPPER_ONLY | {"_orig_mod", "device_ids"}


def install(hooks: Hooks) -> None:
    hooks.get_attribute.add(_get)
    hooks.missing_attribute.add(_missing)
    hooks.set_attribute.add(_set)
    hooks.has_attribute.add(_has)
    hooks.call_on_object.add(_call)
    hooks.is_instance.add(_is_instance)
    hooks.type_attribute.add(_of_type)


def _get(state: RootState, wrapped: Object, name: str, node: ast.expr) -> Value | None:
    if not isinstance(wrapped, Wrapped):
        return None
    if name in wrapped.fields:
        return state.narrow(wrapped.fields[name])
    if name == wrapped.spec.inner:
        return state.narrow(wrapped.inner)
    if not wrapping.owns(wrapped, name):
        return attributes.get(state, wrapped.inner, name, node)
    if name == "forward":
        return Partial(state.pick(ALWAYS, wrapped, wrapped), (), {})
    answer = unknown(name)
    answer.is_launch_like = name in ("__dict__", "_modules")
    return answer


def _missing(state: RootState, model: Object, name: str, node: ast.expr) -> Value | None:
    """The read raises, so it is not remembered: a write to its result would make the model seem to have the name."""
    return unknown(name) if name in uses.WRAPPER_ONLY and model.is_model else None


def _set(state: RootState, subject: Object, name: str, value: Value, node: ast.expr) -> Value | None:
    if isinstance(subject, Wrapped) and subject.spec.is_transparent:
        return state.each(subject.inner, lambda option: attributes.put(state, option, name, value, node))
    if name in uses.WRAPPER_ONLY:
        subject.tracked_fields |= {name}  # so that it is known to have one
    return None


def _has(state: RootState, subject: Object, name: str) -> Cond | None:
    if isinstance(subject, Wrapped):
        if name in subject.fields or wrapping.owns(subject, name):
            return ALWAYS
        if subject.takes_any_name:
            return state.guess()
        return attributes.has(state, subject.inner, name) if wrapping.forwards(subject, name) else NEVER
    if name not in _SIGNS_OF_A_WRAPPER or subject.kind is Kind.OPAQUE_WRAPPER or name in subject.tracked_fields:
        return None
    if subject.cls and subject.cls.has(name):
        return None
    return NEVER if name == "_orig_mod" and subject.is_model else _came_wrapped(state, subject)


def _call(state: RootState, method: ast.Attribute, wrapped: Object, arguments: Arguments) -> Value | None:
    if not isinstance(wrapped, Wrapped):
        return None
    name = method.attr
    if name == wrapped.spec.inner or name in wrapped.fields:
        return methods.call_attribute(state, wrapped, method, arguments)
    if not wrapping.owns(wrapped, name):
        return state.each(wrapped.inner, lambda inner: methods.call_on(state, inner, method, arguments))
    is_overridden = wrapped.cls is not None and wrapped.cls.defines(name)
    if any(name in spec.forward_methods for spec in wrapped.spec.lineage) or (is_overridden and name.endswith("_step")):
        return autograd.forward(state, wrapped, arguments)
    if name == "__setattr__" or name.startswith(("register_", "add_module")):
        wrapped.takes_any_name |= text_of(arguments.get(0)) is None and "hook" not in name
        if written := text_of(arguments.get(0)):
            state.replace(wrapped, written, unknown())
    result = unknown(name, arguments.taints | autograd.names_taints(wrapped, name))
    result.is_launch_like = name.startswith(("named_", "_get_name"))
    return result


def _came_wrapped(state: RootState, value: Object) -> Cond:
    """Where a value that came from outside is a wrapper already."""
    if "is wrapped" in value.predicates or (value.kind is Kind.UNKNOWN and not value.is_model):
        return operators.predicate_for(state, value, "is wrapped", "wrapped")
    return NEVER


def is_parallel(state: RootState, value: Value) -> Cond:
    def test(option: Value) -> Cond:
        if isinstance(option, Wrapped):
            return ALWAYS if option.spec.is_parallel else NEVER
        return _came_wrapped(state, option) if isinstance(option, Object) else NEVER

    return state.where(value, test)


def _is_instance(state: RootState, value: Object, cls: External | Class, is_exact: bool) -> Cond | None:
    spec, is_a_model = wrapping.wrapper_of(cls), value.is_model or (value.cls is not None and value.cls.is_module)
    if isinstance(cls, External) and cls.name == "Module" and (isinstance(value, Wrapped) or is_a_model):
        return NEVER if is_exact else ALWAYS
    if isinstance(value, Wrapped):
        fits = (value.cls is None and spec is value.spec) if is_exact else spec in value.spec.lineage
        return ALWAYS if fits and isinstance(cls, External) else NEVER
    if spec:
        return _came_wrapped(state, value)
    is_opaque = isinstance(cls, External) and libraries.meaning_of(cls.dotted) is Role.OPAQUE_WRAPPER
    return NEVER if is_opaque and (value.is_model or value.cls) and value.kind is not Kind.OPAQUE_WRAPPER else None


def _of_type(state: RootState, instance: Object, name: str) -> Value:
    """`type(instance).name`, as far as it tells wrappers from models."""
    names = [cls.node.name for cls in instance.cls.lineage] if instance.cls else []
    names += [spec.name for spec in instance.spec.lineage] if isinstance(instance, Wrapped) else []
    is_known = bool(names) or instance.is_model or instance.kind is not Kind.UNKNOWN
    if is_known and name in ("__name__", "__qualname__"):
        return Const(names[0]) if names else _name_of_plain_class(instance)
    if is_known and name == "__mro__":
        bases = [Object(base) for base in names or ["<model>"]]
        for base in bases:
            base.fields["__name__"], base.relevance = Const(base.label), Relevance.LAUNCH_DEPENDENT
        return containers.sequence(state, bases)
    answer = inputs.field_of(state, instance, f"type.{name}")
    if isinstance(answer, Object):
        answer.is_launch_like = True
    return answer


def is_a_class_name(value: object) -> bool:
    """Whether this is the `__name__` of a class that is not known."""
    return isinstance(value, Object) and value.label in ("class name", "type.__name__")


def _name_of_plain_class(instance: Object) -> Value:
    """A name that may be any but a wrapper's."""
    if "type.__name__" not in instance.fields:
        name = instance.fields["type.__name__"] = Object("class name")
        name.relevance = Relevance.LAUNCH_DEPENDENT
        for spec in (libraries.torch.COMPILED, libraries.torch.DP, libraries.torch.DDP):
            name.predicates["==", spec.name] = name.predicates["in", spec.name] = NEVER
    return instance.fields["type.__name__"]
