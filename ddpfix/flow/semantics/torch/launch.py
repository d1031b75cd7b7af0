"""Values that come from outside the program: the launch's numbers, the environment and options."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable

from ddpfix.flow import guesses
from ddpfix.flow.domain.values import (
    ALWAYS_ON,
    FALSE,
    TRUE,
    AtLeast,
    Case,
    Checkpoint,
    Const,
    Guarded,
    Kind,
    Object,
    Relevance,
    Value,
    tainted,
)
from ddpfix.flow.domain.worlds import (
    ALWAYS,
    DDP,
    FIRST_PROCESS,
    MAIN_RANK,
    NEVER,
    ONE_PROCESS,
    OTHER_RANK,
    SINGLE,
    Cond,
)
from ddpfix.flow.guesses import NameHint
from ddpfix.flow.index.syntax import last_name
from ddpfix.flow.interp.state import RootState

ANOTHER_RANK = AtLeast(1)
SEVERAL = AtLeast(2)
ZERO, ONE, MINUS_ONE = Const(0), Const(1), Const(-1)

_RANK_VARIABLES = ("RANK", "LOCAL_RANK")
_SIZE_VARIABLES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
LAUNCHER_VARIABLES = (*_RANK_VARIABLES, *_SIZE_VARIABLES, "TORCHELASTIC_RUN_ID")


def rank(state: RootState, default: Value = ZERO) -> Value:
    return state.choose([Case(ONE_PROCESS, default), Case(MAIN_RANK, ZERO), Case(OTHER_RANK, ANOTHER_RANK)])


def world_size(state: RootState, default: Value = ONE) -> Value:
    return state.pick(DDP, SEVERAL, default)


def gpu_count(state: RootState) -> Value:
    return state.pick(SINGLE, ONE, SEVERAL)


def library_object(maker: str) -> Object:
    made = Object(maker.rpartition(".")[2])
    made.kind, made.maker = Kind.LIBRARY_OBJECT, maker
    return made


def by_name(state: RootState, name: str, default: Value | None = None) -> Value | None:
    """What a name such as `local_rank` says about an unknown value, if anything."""
    hint = guesses.hint_of(name)
    if hint is None:
        return None
    if hint is NameHint.DISTRIBUTED:
        return state.flag(DDP)
    if hint is NameHint.MAIN:
        return state.flag(FIRST_PROCESS)
    if hint is NameHint.ACCELERATOR:
        return library_object("accelerate.Accelerator")
    if not isinstance(default, Const):
        return world_size(state) if hint is NameHint.WORLD_SIZE else rank(state, _unseen_default_rank(state))
    if hint is NameHint.WORLD_SIZE:
        return world_size(state, default if default.value in (None, -1, 0, 1) else ONE)
    # Any other default, as in `--rank 4`, shows a matrix's rank.
    return rank(state, default) if default.value in (None, -1, 0) else None


def _unseen_default_rank(state: RootState) -> Value:
    predicates = state.environment.predicates
    if "rank is -1" not in predicates:
        predicates["rank is -1"] = state.guess()
    return state.pick(predicates["rank is -1"], MINUS_ONE, ZERO)


def named(state: RootState, name: str) -> Value:
    """A value of which only the name is known."""
    found = by_name(state, name)
    if found is None:
        found = Object(name)
        found.is_launch_like = guesses.is_launch_like(name)
    return found


def as_group(state: RootState, expression: ast.expr, value: Value) -> Value:
    """What is looked into is no flag, whatever its name: `config.distributed` may be a group of settings."""
    if type(value) is not Guarded or guesses.hint_of(last_name(expression)) is not NameHint.DISTRIBUTED:
        return value
    return (
        field_of(state, state.environment, "settings of the distributed launch")
        if value.relevance is Relevance.LAUNCH_DEPENDENT
        else value
    )


def setting(state: RootState, name: str, default: Value) -> Value:
    """A constant in a table of settings is only a default: files and flags override it in ways that we do not see."""
    return by_name(state, name, default) or named(state, name) if isinstance(default, Const) else default


def field_of(state: RootState, holder: Object, key: Hashable) -> Value:
    """Read an attribute or item that was never seen to be written, and remember it."""
    found = holder.fields.get(key)
    if found is not None:
        return found
    name = key if isinstance(key, str) else ""
    default = holder.defaults.get(name) if holder.defaults else None
    if default is ALWAYS_ON:
        found = default
    elif isinstance(holder, Checkpoint):
        found = Checkpoint(holder.file, (*holder.keys, key))
        found.site = holder.site
    elif holder.is_option and name:
        found = by_name(state, name, default)
    if found is None:
        found = tainted(Object(name or holder.label), holder.taints)
        found.is_option = holder.is_option
        found.choices = holder.defaults.get(f"{name} choices") if holder.defaults else None
        inherits = holder.is_launch_like and (holder.holder is not None or holder.kind is Kind.INSTANCE)
        found.is_launch_like = inherits or guesses.is_launch_like(name)
    if isinstance(found, Object):
        found.holder, found.created_under = holder, holder.created_under
    holder.fields[key] = found
    if found.relevance is Relevance.LAUNCH_DEPENDENT:
        holder.tracked_fields |= {key}
    return found


def set_variables(state: RootState, names: Iterable[Hashable]) -> None:
    """The program writes to the environment. Giving itself a launcher's variables makes it a launch of its own."""
    for name in names:
        if name in LAUNCHER_VARIABLES:
            state.write(state.environment, name, TRUE, lambda: FALSE)


def has_variable(state: RootState, name: str) -> Cond:
    """Where one of a launcher's variables is set."""
    is_own = state.where(state.environment.fields.get(name, FALSE), lambda option: ALWAYS if option is TRUE else NEVER)
    return state.logic.either(DDP, is_own)


def variable(state: RootState, name: str, default: Value | None) -> Value:
    """Read the environment. Without a default, a launcher's variable makes the program distributed-only."""
    if name not in LAUNCHER_VARIABLES:
        return field_of(state, state.environment, f"${name}")
    if not state.can(state.logic.negate(has_variable(state, name))) and state.can(ONE_PROCESS):
        default = ONE if name in _SIZE_VARIABLES else Const("0")
    if default is None and not state.fail(ONE_PROCESS, "KeyError"):
        state.rule_out(ONE_PROCESS)
    if default is None or not (isinstance(default, Const) or default.relevance):
        default = ONE if name in _SIZE_VARIABLES else _unseen_default_rank(state)
    # The values are strings, so "0" is true; `int()` makes numbers of them.
    if name in _RANK_VARIABLES:
        return state.choose([Case(ONE_PROCESS, default), Case(MAIN_RANK, Const("0")), Case(OTHER_RANK, ANOTHER_RANK)])
    return world_size(state, default)
