"""Values that come from outside the program, or from code that is not followed."""

from __future__ import annotations

from collections.abc import Hashable

from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.objects import Kind, Object, tainted, unknown
from ddpfix.flow.domain.values import Const, Relevance, Value
from ddpfix.flow.interp.state import RootState


def named(state: RootState, name: str, default: Value | None = None) -> Value:
    """A value of which only the name is known."""
    found = state.hooks.value_for_name(state, name, default)
    if found is None:
        found = Object(name)
        found.is_launch_like = guesses.is_launch_like(name)
    return found


def setting(state: RootState, name: str, default: Value) -> Value:
    """A constant in a table of settings is only a default: files and flags override it in ways that we do not see."""
    if not isinstance(default, Const):
        return default
    return state.hooks.value_for_name(state, name, default) or named(state, name)


def field_of(state: RootState, holder: Object, key: Hashable) -> Value:
    """Read an attribute or item that was never seen to be written, and remember it."""
    found = holder.fields.get(key)
    if found is not None:
        return found
    name = key if isinstance(key, str) else ""
    option = holder.options.get(name) if holder.options else None
    found = option.default if option and option.is_always_on else state.hooks.initial_field(state, holder, key)
    if found is None and holder.is_option and name:
        found = state.hooks.value_for_name(state, name, option.default if option else None)
        if found and option and option.action == "store_true" and guesses.hint_of(name) is guesses.NameHint.DISTRIBUTED:
            state.trace.launch_flag = max(option.flags, key=len)
    if found is None:
        found = tainted(Object(name or holder.label), holder.taints)
        found.is_option, found.option = holder.is_option, option
        inherits = holder.is_launch_like and (holder.holder is not None or holder.kind is Kind.INSTANCE)
        found.is_launch_like = inherits or guesses.is_launch_like(name)
    if isinstance(found, Object):
        found.holder, found.created_under = holder, holder.created_under
    holder.fields[key] = found
    if found.relevance is Relevance.LAUNCH_DEPENDENT:
        holder.tracked_fields |= {key}
    return found


def call_unknown(state: RootState, name: str, arguments: Arguments, receiver: Value | None = None) -> Value:
    """Call `name`, or the method of that name on `receiver`; with no name, call `receiver` itself."""
    return state.hooks.call_unknown(state, name, arguments, receiver) or unknown(name, arguments.taints)
