"""Values that come from outside the program: the launch's numbers, the environment and options."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable

from ddpfix.flow import naming
from ddpfix.flow.conditions import ALWAYS, DDP, FIRST_PROCESS, MAIN_RANK, NEVER, ONE_PROCESS, OTHER_RANK, SINGLE, Cond
from ddpfix.flow.modules import last_name
from ddpfix.flow.naming import Sense
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    ALWAYS_ON,
    FALSE,
    TRUE,
    Alt,
    AtLeast,
    Checkpoint,
    Choice,
    Const,
    Kind,
    Object,
    Value,
    Weight,
    marked,
)

ANOTHER_RANK = AtLeast(1)
SEVERAL = AtLeast(2)
ZERO, ONE, MINUS_ONE = Const(0), Const(1), Const(-1)

_RANK_VARIABLES = ("RANK", "LOCAL_RANK")
_SIZE_VARIABLES = ("WORLD_SIZE", "LOCAL_WORLD_SIZE")
LAUNCHER_VARIABLES = (*_RANK_VARIABLES, *_SIZE_VARIABLES, "TORCHELASTIC_RUN_ID")


def rank(run: Run, default: Value = ZERO) -> Value:
    return run.choose([Alt(ONE_PROCESS, default), Alt(MAIN_RANK, ZERO), Alt(OTHER_RANK, ANOTHER_RANK)])


def world_size(run: Run, default: Value = ONE) -> Value:
    return run.pick(DDP, SEVERAL, default)


def gpu_count(run: Run) -> Value:
    return run.pick(SINGLE, ONE, SEVERAL)


def service(maker: str) -> Object:
    made = Object(maker.rpartition(".")[2])
    made.kind, made.maker = Kind.SERVICE, maker
    return made


def by_name(run: Run, name: str, default: Value | None = None) -> Value | None:
    """What a name such as `local_rank` says about an unknown value, if anything."""
    sense = naming.sense_of(name)
    if sense is None:
        return None
    if sense is Sense.DISTRIBUTED:
        return run.flag(DDP)
    if sense is Sense.MAIN:
        return run.flag(FIRST_PROCESS)
    if sense is Sense.ACCELERATOR:
        return service("accelerate.Accelerator")
    if not isinstance(default, Const):
        return world_size(run) if sense is Sense.WORLD_SIZE else rank(run, _unseen_default_rank(run))
    if sense is Sense.WORLD_SIZE:
        return world_size(run, default if default.value in (None, -1, 0, 1) else ONE)
    # Any other default, as in `--rank 4`, shows a matrix's rank.
    return rank(run, default) if default.value in (None, -1, 0) else None


def _unseen_default_rank(run: Run) -> Value:
    answers = run.environment.answers
    if "rank is -1" not in answers:
        answers["rank is -1"] = run.guess()
    return run.pick(answers["rank is -1"], MINUS_ONE, ZERO)


def unknown(run: Run, name: str) -> Value:
    """A value of which only the name is known."""
    found = by_name(run, name)
    if found is None:
        found = Object(name)
        found.is_launch_like = naming.is_launch_like(name)
    return found


def as_group(run: Run, expression: ast.expr, value: Value) -> Value:
    """What is looked into is no flag, whatever its name: `config.distributed` may be a group of settings."""
    if type(value) is not Choice or naming.sense_of(last_name(expression)) is not Sense.DISTRIBUTED:
        return value
    return (
        field_of(run, run.environment, "settings of the distributed launch") if value.weight is Weight.FLAG else value
    )


def setting(run: Run, name: str, default: Value) -> Value:
    """A constant in a table of settings is only a default: files and flags override it in ways that we do not see."""
    return by_name(run, name, default) or unknown(run, name) if isinstance(default, Const) else default


def field_of(run: Run, holder: Object, key: Hashable) -> Value:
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
        found = by_name(run, name, default)
    if found is None:
        found = marked(Object(name or holder.label), holder.marks)
        found.is_option = holder.is_option
        found.choices = holder.defaults.get(f"{name} choices") if holder.defaults else None
        inherits = holder.is_launch_like and (holder.holder is not None or holder.kind is Kind.INSTANCE)
        found.is_launch_like = inherits or naming.is_launch_like(name)
    if isinstance(found, Object):
        found.holder, found.born = holder, holder.born
    holder.fields[key] = found
    if found.weight is Weight.FLAG:
        holder.hot |= {key}
    return found


def set_variables(run: Run, names: Iterable[Hashable]) -> None:
    """The program writes to the environment. Giving itself a launcher's variables makes it a launch of its own."""
    for name in names:
        if name in LAUNCHER_VARIABLES:
            run.write(run.environment, name, TRUE, lambda: FALSE)


def has_variable(run: Run, name: str) -> Cond:
    """Where one of a launcher's variables is set."""
    is_own = run.where(run.environment.fields.get(name, FALSE), lambda option: ALWAYS if option is TRUE else NEVER)
    return run.logic.either(DDP, is_own)


def variable(run: Run, name: str, default: Value | None) -> Value:
    """Read the environment. Without a default, a launcher's variable makes the program distributed-only."""
    if name not in LAUNCHER_VARIABLES:
        return field_of(run, run.environment, f"${name}")
    if not run.can(run.logic.negate(has_variable(run, name))) and run.can(ONE_PROCESS):
        default = ONE if name in _SIZE_VARIABLES else Const("0")
    if default is None and not run.fail(ONE_PROCESS, "KeyError"):
        run.rule_out(ONE_PROCESS)
    if default is None or not (isinstance(default, Const) or default.weight):
        default = ONE if name in _SIZE_VARIABLES else _unseen_default_rank(run)
    # The values are strings, so "0" is true; `int()` makes numbers of them.
    if name in _RANK_VARIABLES:
        return run.choose([Alt(ONE_PROCESS, default), Alt(MAIN_RANK, Const("0")), Alt(OTHER_RANK, ANOTHER_RANK)])
    return world_size(run, default)
