"""What calls have cost, and which are not worth their cost again."""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import Function, Object, Relevance, Value, from_inner_model, wrappers_of
from ddpfix.flow.interp.state import RootState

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
    tracked_writes: int


def renew(state: RootState) -> None:
    state.first_effort, state.step_limit = effort(state), state.steps + _MOST_STEPS
    state.logic.renew_budget()


def shape_of(state: RootState, function: Function, arguments: Arguments) -> Hashable:
    """What makes one call of a function differ from another, as far as findings go."""
    receiver = arguments.get(0) if function.owner else None
    relevance = max((value.relevance for value in arguments), default=Relevance.NONE)
    wrapped = tuple(
        index
        for index, value in enumerate(arguments)
        if value.relevance is Relevance.TRACKED and any(wrappers_of(value))
    )
    acting = _acting_class(state, function, receiver) if receiver else None
    return function.node, acting, relevance, wrapped, state.logic.worlds[state.path], state.grad


def _acting_class(state: RootState, method: Function, value: Value) -> Class | None:
    """A subclass that overrides nothing that a method reaches is the same to it as its base."""
    cls = value.cls if isinstance(value, Object) else None
    if cls is None or method.owner not in cls.lineage:
        return None
    reached = state.index.words_with_callees(cls, method) - {"__init__"}
    return next((own for own in cls.lineage if not reached.isdisjoint(own.members)), cls)


def is_spent(state: RootState, function: Function, arguments: Arguments, shape: Hashable) -> bool:
    if _is_too_deep(state, function):
        return True
    if from_inner_model(arguments.taints):
        return False
    if not state.logic.is_small(state.path, _LARGEST_PATH):
        state.note_limit(state.frame.module, "calls under too many conditions were not followed")
        return True
    spent, allowance = state.spent[shape], _ALLOWANCE[state.trace.is_script]
    if spent > allowance and not (spent <= allowance * _PATIENCE and _has_yet_to_wrap(state, function)):
        return True
    if effort(state) - state.first_effort <= _LONG_RUN[state.trace.is_script] or state.index.is_small(function.node):
        return False
    if any(value.relevance for value in arguments) or state.index.is_marked(function.module, function.node):
        return False
    state.note_limit(state.frame.module, "in a long run, calls far from the launch were not followed")
    return True


def _has_yet_to_wrap(state: RootState, function: Function) -> bool:
    """Its callers so far may all have been for one GPU."""
    return function.node not in state.have_wrapped and state.index.makes_a_wrapper(function)


def _is_too_deep(state: RootState, function: Function) -> bool:
    frame: Frame | None = state.frame
    running = 0
    while frame:
        running += frame.function is not None and frame.function.node is function.node
        frame = frame.caller
    if state.frame.depth >= _DEEPEST_CALL:
        state.note_limit(state.frame.module, f"calls are followed {_DEEPEST_CALL} deep, so not into {function.name}()")
    return running > 1 or state.frame.depth >= _DEEPEST_CALL


def effort(state: RootState) -> int:
    """The work done so far, in statements. Combining conditions counts too."""
    return state.steps + state.logic.size // _NODES_PER_STEP


def reading(state: RootState) -> Reading:
    return Reading(state.steps, effort(state), len(state.trace.facts), len(state.trace.starts), state.tracked_writes)


def charge(state: RootState, shape: Hashable, before: Reading, arguments: Arguments, result: Value) -> None:
    """Book a call. One that was long and left nothing of weight behind will not be followed again."""
    now = reading(state)
    cost = now.steps - before.steps
    if cost <= _ACCESSOR:
        return
    if (
        now[2:] == before[2:]
        and not result.relevance
        and not any(value.relevance is Relevance.TRACKED for value in arguments)
    ):
        state.idle.add(shape)
    elif cost > _CHEAP_CALL:
        # A script cannot be judged without its start of the group, so that is followed for longer.
        is_needed = now.starts > before.starts and state.trace.is_script and cost < _ALLOWANCE[True]
        state.spent[shape] += (now.effort - before.effort) // (8 if is_needed else 1)
