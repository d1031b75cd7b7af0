"""Samplers, the loaders that hold them, and loops over those."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ddpfix.flow import operators, spellings
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.conditions import ALWAYS, NEVER, Cond
from ddpfix.flow.facts import GroupCall, LoaderLoop, LoaderMade, ParamsGiven
from ddpfix.flow.frames import Frame
from ddpfix.flow.state import Run
from ddpfix.flow.values import FALSE, NONE, TRUE, Kind, Object, Unbound, Value, Weight, alts_of, data, is_none, possible
from ddpfix.libraries.schema import Role

KINDS = {
    Role.LOADER: Kind.LOADER,
    Role.PLAIN_SAMPLER: Kind.PLAIN_SAMPLER,
    Role.BATCH_SAMPLER: Kind.BATCH_SAMPLER,
    Role.DISTRIBUTED_SAMPLER: Kind.DISTRIBUTED_SAMPLER,
}
SAMPLERS = (Kind.PLAIN_SAMPLER, Kind.BATCH_SAMPLER, Kind.DISTRIBUTED_SAMPLER)


def construct(run: Run, role: Role, made: Object, arguments: Arguments) -> Object:
    """Run the constructor of one of torch's loaders or samplers on `made`."""
    made.kind, made.weight = KINDS[role], Weight.CARGO
    made.site = made.site or run.site(arguments.node)
    if role is Role.DISTRIBUTED_SAMPLER:
        made.made_in = run.loops[-1] if run.loops else None
        made.fields["shuffle"] = arguments.get(3, "shuffle") or (data() if arguments.is_open else TRUE)
        made.fields["seed"] = arguments.get(4, "seed") or NONE
        if not (arguments.is_open or arguments.get(1, "num_replicas")):
            run.record(GroupCall(run.place(arguments.node), role, "DistributedSampler", on_subgroup=False))
    elif role is Role.BATCH_SAMPLER:
        made.fields["sampler"] = arguments.get(0, "sampler") or data()
    elif role is Role.LOADER:
        _construct_loader(run, made, arguments)
    return made


def _construct_loader(run: Run, made: Object, arguments: Arguments) -> None:
    sampler, batches = arguments.get(3, "sampler"), arguments.get(4, "batch_sampler")
    if sampler and (not arguments.is_open or arguments.expression_of(sampler)):
        shuffle = operators.truth(run, arguments.get(2, "shuffle") or FALSE)
        run.record(
            LoaderMade(run.place(arguments.node), sampler, shuffle, run.where(sampler, lambda s: shuffles(run, s)))
        )
    if arguments.is_open and not sampler:
        return
    default = _part(run, Kind.PLAIN_SAMPLER, made)
    sampler = sampler or NONE
    sampler = made.fields["sampler"] = run.pick(_where_none(run, sampler), default, sampler)
    default_batches = _part(run, Kind.BATCH_SAMPLER, made)
    default_batches.fields["sampler"] = sampler
    batches = batches or NONE
    made.fields["batch_sampler"] = run.pick(_where_none(run, batches), default_batches, batches)


def _where_none(run: Run, value: Value) -> Cond:
    return run.where(value, lambda option: ALWAYS if is_none(option) else NEVER)


def _part(run: Run, kind: Kind, loader: Object) -> Object:
    made = Object("SequentialSampler" if kind is Kind.PLAIN_SAMPLER else "BatchSampler")
    made.kind, made.site, made.born = kind, loader.site, run.path
    return made


def is_kind(value: Value, *kinds: Kind) -> bool:
    return isinstance(value, Object) and value.kind in kinds


def shuffles(run: Run, sampler: Value) -> Cond:
    if isinstance(sampler, Object) and sampler.kind is Kind.DISTRIBUTED_SAMPLER:
        return operators.truth(run, sampler.fields.get("shuffle", FALSE))
    return ALWAYS if is_kind(sampler, Kind.PLAIN_SAMPLER) and "Random" in vars(sampler)["label"] else NEVER


def prepared(value: Value) -> Value:
    """What accelerate returns for an argument that is no model. Its loaders set their own epochs."""
    return Object("loader") if any(is_kind(option, Kind.LOADER) for option in possible(value)) else value


def note_params(run: Run, params: Value | None, arguments: Arguments) -> None:
    """Record the dict that a library's loader factory will leave its sampler in."""
    if isinstance(params, Object) and (expression := arguments.expression_of(params)):
        run.record(ParamsGiven(run.place(arguments.node), params, expression))


def note_loop(run: Run, node: ast.AST, iterable: Value) -> None:
    """Record a loop over a loader, if it runs again and again and its sampler is distributed."""
    if iterable.weight is not Weight.CARGO:
        return
    run.frame.looped_over = iterable
    if run.loops:
        for when, sampler in _distributed_samplers(run, iterable, run.path):
            frames = [frame for frame, _ in run.place(node).stack()]
            spelt = {frame: found for frame in frames if (found := _spell(run, frame, sampler))}
            run.record(LoaderLoop(run.place(node), sampler, run.logic.both(when, shuffles(run, sampler)), spelt))


def _distributed_samplers(run: Run, value: Value, within: Cond) -> Iterator[tuple[Cond, Object]]:
    for alt in alts_of(value):
        when, option = run.logic.both(within, alt.when), alt.value
        if when == NEVER or not isinstance(option, Object):
            continue
        if option.kind is Kind.DISTRIBUTED_SAMPLER:
            yield when, option
            continue
        for inner in option.inner_items or _parts(option):
            yield from _distributed_samplers(run, inner, when)


def _parts(holder: Object) -> list[Value]:
    """What a loader, a batch sampler or a prefetcher takes its items from."""
    if holder.kind in _WAY_IN:
        return list(filter(None, [holder.fields.get(_WAY_IN[holder.kind])]))
    is_iterable = holder.cls is not None and holder.cls.defines("__iter__")
    held = (holder.fields.get(name, NONE) for name in sorted(map(str, holder.hot)) if is_iterable)
    return [value for value in held if any(is_kind(option, Kind.LOADER) for option in possible(value))]


_WAY_IN = {Kind.LOADER: "batch_sampler", Kind.BATCH_SAMPLER: "sampler"}


def _spell(run: Run, frame: Frame, sampler: Object) -> tuple[str, bool] | None:
    reach = list(spellings.within_reach(frame, lambda value: value.weight is Weight.CARGO))
    for route in ((), ("sampler",), ("batch_sampler", "sampler")):
        for spelling, value in reach:
            held = _follow(run, value, route, frame.born)
            if held and any(one is sampler for one in held):
                return ".".join([spelling, *route]), all(is_kind(one, Kind.DISTRIBUTED_SAMPLER) for one in held)
    return None


def _follow(run: Run, value: Value, route: tuple[str, ...], path: Cond) -> list[Value] | None:
    """What a chain of attributes may give; None if it may raise."""
    held = spellings.options(run, value, path)
    for name in route:
        held = [one for one in held if not isinstance(one, Unbound)]  # a loader that is looped over is bound
        if not all(isinstance(one, Object) and name in one.fields for one in held):
            return None
        held = [inner for one in held for inner in spellings.options(run, vars(one)["fields"][name], path)]
    return None if any(isinstance(one, Unbound) for one in held) else held
