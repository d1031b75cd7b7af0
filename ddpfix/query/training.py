"""The forward passes that several ranks train on together."""

from __future__ import annotations

from typing import NamedTuple

from ddpfix.flow.domain.facts import Effect, Forward, ProgramPoint, Sink, Use
from ddpfix.flow.domain.library_objects import Shards
from ddpfix.flow.domain.objects import Wrapped, inner_models
from ddpfix.flow.domain.training_facts import ShardedForward
from ddpfix.flow.domain.values import Case, Taint, TaintKind
from ddpfix.flow.domain.worlds import DDP, Cond
from ddpfix.query.results import Query


class TrainingPass(NamedTuple):
    point: ProgramPoint
    when: Cond
    model: Wrapped | Shards
    backward: Sink


def passes(query: Query) -> list[TrainingPass]:
    """One that misses the wrapper, or fails on it, counts too: its other faults outlast that mending."""
    backwards = [sink for sink in query.facts(Sink) if sink.effect is Effect.BACKWARD]
    calls = []
    for call in query.facts(Forward):
        kind, node = (TaintKind.FORWARD, None) if call.through_wrapper else (TaintKind.BYPASS, call.point.node)
        calls.append((call.point, call.case, call.wrapper, {Taint(kind, node, m) for m in inner_models(call.wrapper)}))
    for use in query.facts(Use) if backwards else ():
        calls += [(use.point, *blocked, {Taint(TaintKind.CALLED, use.point.node)}) for blocked in use.blocked]
    found = []
    for point, case, wrapper, taints in calls:
        for sink in backwards if point.grad and point.loops and wrapper.spec.syncs_gradients else ():
            if sink.point.loops and sink.point.loops[-1] in point.loops and not taints.isdisjoint(sink.taints):
                found.append(TrainingPass(point, query.logic.both(case.when, wrapper.created_under), wrapper, sink))
    for run in query.facts(ShardedForward):  # which leaves no taint, so any backward pass in its loop counts
        loops = run.point.loops if run.point.grad else ()
        sinks = (sink for sink in backwards if loops and sink.point.loops[-1:] == loops[-1:])
        found += [TrainingPass(run.point, run.shards.created_under, run.shards, sink) for sink in sinks]
    return found


def worlds_of(query: Query, one: TrainingPass) -> Cond:
    if isinstance(one.model, Wrapped):
        return query.wrapper_worlds(one.point, [(Case(one.when, one.model), one.model)]) & DDP
    return query.failing_worlds(one.point, one.when) & DDP
