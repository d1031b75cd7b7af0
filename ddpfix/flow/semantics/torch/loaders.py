"""Samplers, the loaders that hold them, and loops over those."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import GroupCall, LoaderLoop, LoaderMade, ParamsGiven
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Kind,
    Object,
    Relevance,
    Unbound,
    Value,
    cases_of,
    is_none,
    possible,
    unknown,
)
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import operators
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import spellings
from ddpfix.libraries.schema import Role

KINDS = {
    Role.LOADER: Kind.LOADER,
    Role.PLAIN_SAMPLER: Kind.PLAIN_SAMPLER,
    Role.BATCH_SAMPLER: Kind.BATCH_SAMPLER,
    Role.DISTRIBUTED_SAMPLER: Kind.DISTRIBUTED_SAMPLER,
}
SAMPLERS = (Kind.PLAIN_SAMPLER, Kind.BATCH_SAMPLER, Kind.DISTRIBUTED_SAMPLER)


def construct(state: RootState, role: Role, made: Object, arguments: Arguments) -> Object:
    """Run the constructor of one of torch's loaders or samplers on `made`."""
    made.kind, made.relevance = KINDS[role], Relevance.TRACKED
    made.site = made.site or state.site(arguments.node)
    if role is Role.DISTRIBUTED_SAMPLER:
        made.made_in = state.loops[-1] if state.loops else None
        made.fields["shuffle"] = arguments.get(3, "shuffle") or (unknown() if arguments.is_open else TRUE)
        made.fields["seed"] = arguments.get(4, "seed") or NONE
        if not (arguments.is_open or arguments.get(1, "num_replicas")):
            state.record(GroupCall(state.point(arguments.node), role, "DistributedSampler", on_subgroup=False))
    elif role is Role.BATCH_SAMPLER:
        made.fields["sampler"] = arguments.get(0, "sampler") or unknown()
    elif role is Role.LOADER:
        _construct_loader(state, made, arguments)
    return made


def _construct_loader(state: RootState, made: Object, arguments: Arguments) -> None:
    sampler, batches = arguments.get(3, "sampler"), arguments.get(4, "batch_sampler")
    if sampler and (not arguments.is_open or arguments.expression_of(sampler)):
        shuffle = operators.truth(state, arguments.get(2, "shuffle") or FALSE)
        state.record(
            LoaderMade(
                state.point(arguments.node), sampler, shuffle, state.where(sampler, lambda s: shuffles(state, s))
            )
        )
    if arguments.is_open and not sampler:
        return
    default = _part(state, Kind.PLAIN_SAMPLER, made)
    sampler = sampler or NONE
    sampler = made.fields["sampler"] = state.pick(_where_none(state, sampler), default, sampler)
    default_batches = _part(state, Kind.BATCH_SAMPLER, made)
    default_batches.fields["sampler"] = sampler
    batches = batches or NONE
    made.fields["batch_sampler"] = state.pick(_where_none(state, batches), default_batches, batches)


def _where_none(state: RootState, value: Value) -> Cond:
    return state.where(value, lambda option: ALWAYS if is_none(option) else NEVER)


def _part(state: RootState, kind: Kind, loader: Object) -> Object:
    made = Object("SequentialSampler" if kind is Kind.PLAIN_SAMPLER else "BatchSampler")
    made.kind, made.site, made.created_under = kind, loader.site, state.path
    return made


def is_kind(value: Value, *kinds: Kind) -> bool:
    return isinstance(value, Object) and value.kind in kinds


def shuffles(state: RootState, sampler: Value) -> Cond:
    if isinstance(sampler, Object) and sampler.kind is Kind.DISTRIBUTED_SAMPLER:
        return operators.truth(state, sampler.fields.get("shuffle", FALSE))
    return ALWAYS if is_kind(sampler, Kind.PLAIN_SAMPLER) and "Random" in vars(sampler)["label"] else NEVER


def prepared(value: Value) -> Value:
    """What accelerate returns for an argument that is no model. Its loaders set their own epochs."""
    return Object("loader") if any(is_kind(option, Kind.LOADER) for option in possible(value)) else value


def note_params(state: RootState, params: Value | None, arguments: Arguments) -> None:
    """Record the dict that a library's loader factory will leave its sampler in."""
    if isinstance(params, Object) and (expression := arguments.expression_of(params)):
        state.record(ParamsGiven(state.point(arguments.node), params, expression))


def note_loop(state: RootState, node: ast.AST, iterable: Value) -> None:
    """Record a loop over a loader, if it runs again and again and its sampler is distributed."""
    if iterable.relevance is not Relevance.TRACKED:
        return
    state.frame.looped_over = iterable
    if state.loops:
        for when, sampler in _distributed_samplers(state, iterable, state.path):
            frames = [frame for frame, _ in state.point(node).stack()]
            spelt = {frame: found for frame in frames if (found := _spell(state, frame, sampler))}
            state.record(
                LoaderLoop(state.point(node), sampler, state.logic.both(when, shuffles(state, sampler)), spelt)
            )


def _distributed_samplers(state: RootState, value: Value, within: Cond) -> Iterator[tuple[Cond, Object]]:
    for case in cases_of(value):
        when, option = state.logic.both(within, case.when), case.value
        if when == NEVER or not isinstance(option, Object):
            continue
        if option.kind is Kind.DISTRIBUTED_SAMPLER:
            yield when, option
            continue
        for inner in option.inner_items or _parts(option):
            yield from _distributed_samplers(state, inner, when)


def _parts(holder: Object) -> list[Value]:
    """What a loader, a batch sampler or a prefetcher takes its items from."""
    if holder.kind in _WAY_IN:
        return list(filter(None, [holder.fields.get(_WAY_IN[holder.kind])]))
    is_iterable = holder.cls is not None and holder.cls.defines("__iter__")
    held = (holder.fields.get(name, NONE) for name in sorted(map(str, holder.tracked_fields)) if is_iterable)
    return [value for value in held if any(is_kind(option, Kind.LOADER) for option in possible(value))]


_WAY_IN = {Kind.LOADER: "batch_sampler", Kind.BATCH_SAMPLER: "sampler"}


def _spell(state: RootState, frame: Frame, sampler: Object) -> tuple[str, bool] | None:
    reach = list(spellings.within_reach(frame, lambda value: value.relevance is Relevance.TRACKED))
    for route in ((), ("sampler",), ("batch_sampler", "sampler")):
        for spelling, value in reach:
            held = _follow(state, value, route, frame.created_under)
            if held and any(one is sampler for one in held):
                return ".".join([spelling, *route]), all(is_kind(one, Kind.DISTRIBUTED_SAMPLER) for one in held)
    return None


def _follow(state: RootState, value: Value, route: tuple[str, ...], path: Cond) -> list[Value] | None:
    """What a chain of attributes may give; None if it may raise."""
    held = spellings.options(state, value, path)
    for name in route:
        held = [one for one in held if not isinstance(one, Unbound)]  # a loader that is looped over is bound
        if not all(isinstance(one, Object) and name in one.fields for one in held):
            return None
        held = [inner for one in held for inner in spellings.options(state, vars(one)["fields"][name], path)]
    return None if any(isinstance(one, Unbound) for one in held) else held
