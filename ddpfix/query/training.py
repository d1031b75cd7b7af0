"""The forward passes of DDP models that are trained on."""

from __future__ import annotations

from typing import NamedTuple

from ddpfix.flow.domain.facts import Effect, Forward, ProgramPoint, Sink, Use
from ddpfix.flow.domain.objects import Wrapped, inner_models
from ddpfix.flow.domain.values import Case, Taint, TaintKind
from ddpfix.query.results import Query


class TrainingPass(NamedTuple):
    point: ProgramPoint
    case: Case
    wrapper: Wrapped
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
                found.append(TrainingPass(point, case, wrapper, sink))
    return found
