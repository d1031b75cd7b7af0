"""Calls that are not followed: what they may do to their arguments, and what they return."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import cache

from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.values import (
    Checkpoint,
    Const,
    Container,
    Function,
    Guarded,
    Kind,
    Object,
    Partial,
    StateDict,
    TypeOf,
    Value,
    Wrapped,
    from_inner_model,
    possible,
    tainted,
    text_of,
)
from ddpfix.flow.interp import calls, class_tests, containers, operators
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import autograd, launch

_GETTER = re.compile(r"_?(get(_?(param|attr|arg|option|config|cfg|value|bool\w*|int))?|pop)")
_QUESTION = re.compile(r"_?(is|has|should|use)_|exists|_enabled$|_available$|^(device|lower|strip|isfile|isdir)$")
_ABOUT_FILES = re.compile(r"exists|is_?(file|dir)")
_WRAPPER_TEST = re.compile(r"is_parallel|is_(model|module)_wrappe[rd]")
_COLLECTORS = ("add", "append", "extend", "insert", "push", "put", "setdefault", "update")


def call(state: RootState, name: str, arguments: Arguments, receiver: Value | None = None) -> Value:
    """Call `name`, or the method of that name on `receiver`; with no name, call `receiver` itself."""
    if _may_be_known(name) and (known := _by_its_name(state, name, arguments, receiver)):
        return known
    _hand_over(state, name, arguments)
    autograd.note_call(state, name or vars(receiver).get("label", ""), receiver, arguments)
    result, taints = _result(state, name, arguments), arguments.taints
    if isinstance(receiver, Object):
        result.is_option = receiver.is_option
        result.is_launch_like |= receiver.is_launch_like and receiver.kind is Kind.UNKNOWN
        if taints and (
            name in _COLLECTORS or (from_inner_model(taints) and autograd.is_for_its_effect(state, name, arguments))
        ):
            tainted(receiver, receiver.taints | taints)  # it may keep them
    if taints or (receiver and receiver.taints):
        return tainted(result, autograd.result_taints(state, name, receiver, arguments))
    if _is_question(name):
        result.is_option &= not _ABOUT_FILES.fullmatch(name)
        asked = receiver if isinstance(receiver, Object) else state.environment
        return asked.fields.setdefault((name, *map(_identity, arguments)), result)
    return result


@cache
def _may_be_known(name: str) -> bool:
    return bool(
        _GETTER.fullmatch(name) or guesses.hint_of(name) or _WRAPPER_TEST.fullmatch(name) or name.startswith("add_")
    )


@cache
def _is_question(name: str) -> bool:
    return bool(_QUESTION.search(name))


def _by_its_name(state: RootState, name: str, arguments: Arguments, receiver: Value | None) -> Value | None:
    first = arguments.get(0)
    if _GETTER.fullmatch(name):
        return _read_option(state, receiver, arguments)
    if _WRAPPER_TEST.fullmatch(name) and first:
        return state.flag(class_tests.is_parallel(state, first))
    if isinstance(first, Object) and first.kind is Kind.PARSER:  # a library's `add_arguments(parser)` hands it back
        return first
    return launch.by_name(state, name)


def _result(state: RootState, name: str, arguments: Arguments) -> Object:
    result = Object(_label(name, arguments))
    result.site, result.created_under = state.site(arguments.node), state.path
    result.is_launch_like = guesses.is_launch_like(name)
    if name[:1].isupper():
        result.kind = Kind.INSTANCE
    for value in arguments:
        if type(value) is Guarded and value.relevance:
            result.is_launch_like |= operators.is_launch_number(value)
            is_about_a_wrapper = any(isinstance(option, Wrapped | TypeOf) for option in possible(value))
            result.is_guess |= is_about_a_wrapper and result.kind is Kind.UNKNOWN
    return result


def _read_option(state: RootState, receiver: Value | None, arguments: Arguments) -> Value | None:
    """`cfg.get("x")` and `get_param(cfg, "x")` are the same fact as `cfg["x"]`."""
    holder, *given = [receiver, *arguments.positional] if receiver else [*arguments.positional, None]
    key = text_of(given[0]) if given else None
    if key is None or not isinstance(holder, Object) or isinstance(holder, Container):
        return None
    if isinstance(holder, StateDict) and key not in holder.fields:
        return None
    if holder.cls and len(given) > 1 and (second := text_of(given[1])):  # as in `config.get("network", "distributed")`
        key = f"{key}.{second}"
    return containers.item(state, holder, Const(key))


def _hand_over(state: RootState, name: str, arguments: Arguments) -> None:
    for value in arguments:
        if type(value) in (Const, Object):
            continue
        if isinstance(value, Checkpoint | StateDict) and (
            "prefix" in name or autograd.is_for_its_effect(state, name, arguments)
        ):
            value.is_edited = True
        function = value.function if isinstance(value, Partial) else value
        if isinstance(function, Function) and name == "step":  # an optimizer's closure
            calls.call(state, value, Arguments(arguments.node))
        elif isinstance(function, Function):
            function.scope.callbacks.append((function, state.path))
        elif isinstance(value, Container | Guarded):
            containers.release(state, value)


def _label(name: str, arguments: Arguments) -> str:
    """A path is known by its file name, anything else by what made it."""
    if name in ("join", "joinpath", "Path") and arguments.positional:
        last = arguments.positional[-1]
        return text_of(last) or vars(last).get("label", "")
    return name


def _identity(value: Value) -> Hashable:
    return value.value if isinstance(value, Const) else value
