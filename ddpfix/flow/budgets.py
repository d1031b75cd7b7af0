"""What calls have cost, and which are not worth their cost again."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.frames import Frame
from ddpfix.flow.state import Run
from ddpfix.flow.values import Function, Object, Value, Weight, from_inner_model, layers

_MOST_STEPS = 60_000
_DEEPEST_CALL = 24
_LARGEST_PATH = 150
_NODES_PER_STEP = 40
_ACCESSOR = 10
"""A call of no more statements than this is always followed."""
_CHEAP_CALL = 40
# Calls of one shape are followed until they have cost this many statements, in a script and in a guessed root.
_ALLOWANCE = {True: 1200, False: 250}
_PATIENCE = 8
# Past this many statements in one root, only calls that speak of the launch or get a wrapper are followed.
_LONG_RUN = {True: 5000, False: 1500}


class Reading(NamedTuple):
    steps: int
    effort: int
    facts: int
    starts: int
    heavy_stores: int


def renew(run: Run) -> None:
    run.first_effort, run.step_limit = effort(run), run.steps + _MOST_STEPS
    run.logic.renew_budget()


def shape_of(run: Run, function: Function, arguments: Arguments) -> Hashable:
    """What makes one call of a function differ from another, as far as findings go."""
    receiver = arguments.get(0) if function.owner else None
    weight = max((value.weight for value in arguments), default=Weight.NONE)
    wrapped = tuple(
        index for index, value in enumerate(arguments) if value.weight is Weight.CARGO and any(layers(value))
    )
    acting = _acting_class(run, function, receiver) if receiver else None
    return function.node, acting, weight, wrapped, run.logic.worlds[run.path], run.grad


def _acting_class(run: Run, method: Function, value: Value) -> Class | None:
    """A subclass that overrides nothing that a method reaches is the same to it as its base."""
    cls = value.cls if isinstance(value, Object) else None
    if cls is None or method.owner not in cls.lineage:
        return None
    reached = run.relevance.words_with_callees(cls, method) - {"__init__"}
    return next((own for own in cls.lineage if not reached.isdisjoint(own.members)), cls)


def is_spent(run: Run, function: Function, arguments: Arguments, shape: Hashable) -> bool:
    if _is_too_deep(run, function):
        return True
    if from_inner_model(arguments.marks):
        return False
    if not run.logic.is_small(run.path, _LARGEST_PATH):
        run.note_limit(run.frame.module, "calls under too many conditions were not followed")
        return True
    spent, allowance = run.spent[shape], _ALLOWANCE[run.episode.is_script]
    if spent > allowance and not (spent <= allowance * _PATIENCE and _has_yet_to_wrap(run, function)):
        return True
    if effort(run) - run.first_effort <= _LONG_RUN[run.episode.is_script] or run.relevance.is_small(function.node):
        return False
    if any(value.weight for value in arguments) or run.relevance.is_marked(function.module, function.node):
        return False
    run.note_limit(run.frame.module, "in a long run, calls far from the launch were not followed")
    return True


def _has_yet_to_wrap(run: Run, function: Function) -> bool:
    """Its callers so far may all have been for one GPU."""
    return function.node not in run.have_wrapped and run.relevance.makes_a_wrapper(function)


def _is_too_deep(run: Run, function: Function) -> bool:
    frame: Frame | None = run.frame
    running = 0
    while frame:
        running += frame.function is not None and frame.function.node is function.node
        frame = frame.caller
    if run.frame.depth >= _DEEPEST_CALL:
        run.note_limit(run.frame.module, f"calls are followed {_DEEPEST_CALL} deep, so not into {function.name}()")
    return running > 1 or run.frame.depth >= _DEEPEST_CALL


def effort(run: Run) -> int:
    """The work done so far, in statements. Combining conditions counts too."""
    return run.steps + run.logic.size // _NODES_PER_STEP


def reading(run: Run) -> Reading:
    return Reading(run.steps, effort(run), len(run.episode.facts), len(run.episode.starts), run.heavy_stores)


def charge(run: Run, shape: Hashable, before: Reading, arguments: Arguments, result: Value) -> None:
    """Book a call. One that was long and left nothing of weight behind will not be followed again."""
    now = reading(run)
    cost = now.steps - before.steps
    if cost <= _ACCESSOR:
        return
    if now[2:] == before[2:] and not result.weight and not any(value.weight is Weight.CARGO for value in arguments):
        run.idle.add(shape)
    elif cost > _CHEAP_CALL:
        # A script cannot be judged without its start of the group, so that is followed for longer.
        is_needed = now.starts > before.starts and run.episode.is_script and cost < _ALLOWANCE[True]
        run.spent[shape] += (now.effort - before.effort) // (8 if is_needed else 1)
