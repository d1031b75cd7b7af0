"""What is left of a library's calls when no other plugin has taken them: objects that are known by their maker."""

from __future__ import annotations

import ast

from ddpfix import libraries
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.objects import Kind, Object, computed
from ddpfix.flow.domain.values import Value
from ddpfix.flow.domain.worlds import NEVER
from ddpfix.flow.interp import attributes, calls, inputs
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.libraries.schema import LIBRARY_OBJECTS, Role


def install(hooks: Hooks) -> None:
    hooks.call_external.add(_call)
    hooks.on_new_instance.add(_inherit)
    hooks.missing_attribute.add(_member)
    hooks.call_missing_method.add(_call_member)
    hooks.get_item.add(lambda state, holder, key: holder if holder.kind is Kind.OPAQUE_WRAPPER else None)


def library_object(maker: str) -> Object:
    made = Object(maker.rpartition(".")[2])
    made.kind, made.maker = Kind.LIBRARY_OBJECT, maker
    return made


def _call(state: RootState, dotted: str, arguments: Arguments) -> Value:
    meaning, (package, _, name) = libraries.meaning_of(dotted), dotted.rpartition(".")
    if meaning is Role.LAUNCHING_OBJECT:
        state.trace.joined = state.site(arguments.node)
    if meaning in LIBRARY_OBJECTS:
        return library_object(dotted)
    result = inputs.call_unknown(state, name, arguments)
    if type(result) is Object and result.site and result.site.node is arguments.node:
        result.maker = dotted
        if name.islower() and dotted.startswith(("torch.", "numpy.", "math.")) and ".utils." not in dotted:
            result.taints = computed(result).taints
            result.is_option = package not in ("torch", "numpy") or name.startswith(("is_", "get_", "device"))
            if not result.is_option:
                result.predicates[None] = NEVER  # a tensor
        if meaning is Role.OPAQUE_WRAPPER:
            result.kind = Kind.OPAQUE_WRAPPER
    return result


def _inherit(state: RootState, made: Object) -> None:
    if made.cls and made.cls.meaning is Role.OPAQUE_WRAPPER:
        made.kind = Kind.OPAQUE_WRAPPER
    elif made.cls and made.cls.meaning in LIBRARY_OBJECTS:
        made.kind, made.maker = Kind.LIBRARY_OBJECT, made.cls.foreign_bases[0]


def _has_member(subject: Object, name: str) -> bool:
    return subject.kind is Kind.LIBRARY_OBJECT and libraries.meaning_of(f"{subject.maker}.{name}") is not None


def _member(state: RootState, subject: Object, name: str, node: ast.expr) -> Value | None:
    return attributes.external(state, f"{subject.maker}.{name}") if _has_member(subject, name) else None


def _call_member(state: RootState, method: ast.Attribute, receiver: Object, arguments: Arguments) -> Value | None:
    if not _has_member(receiver, method.attr):
        return None
    return calls.call_external(state, f"{receiver.maker}.{method.attr}", arguments)
