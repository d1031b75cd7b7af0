"""Training goes through the inner model, so gradients are never averaged."""

from __future__ import annotations

import re
from collections.abc import Iterator

from ddpfix.findings import Finding, Manual
from ddpfix.flow.domain.facts import Effect, Forward, GroupCall, Sink
from ddpfix.flow.domain.objects import Object, wrappers_of
from ddpfix.flow.domain.values import Taint, TaintKind
from ddpfix.flow.domain.worlds import DDP, NEVER, Cond
from ddpfix.query import diagnostics
from ddpfix.query.results import Query, by_node, first_fault

MANUAL = Manual(
    name="bypassed-sync",
    summary="Training goes through the inner model, so gradients are never averaged",
    fault="""\
DDP averages the gradients of a backward pass only if the forward pass went through the wrapper. A loss that comes of
`model.module(x)`, or of a name that still holds the bare model, trains a different model on each rank, and nothing
fails. Gradients that the program reduces itself are right.""",
    fix="""\
None. Call the wrapper; if the loss is computed in another method, move that into `forward`.""",
    wrong="""\
import torch

torch.distributed.init_process_group("gloo")
net = torch.nn.Linear(4, 1)
model = torch.nn.parallel.DistributedDataParallel(net)
net(torch.randn(4)).sum().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
print(net.weight)
""",
    right="""\
import torch

torch.distributed.init_process_group("gloo")
net = torch.nn.Linear(4, 1)
model = torch.nn.parallel.DistributedDataParallel(net)
model(torch.randn(4)).sum().backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
print(net.weight)
""",
)

_REDUCES_BY_HAND = re.compile(r"\.grad\b|parameters\(\)|state_dict\(\)")


def check(query: Query) -> Iterator[Finding]:
    for visits in by_node(call for call in query.facts(Forward) if not call.through_wrapper):
        if fault := first_fault(visits, lambda call: _fails(query, call)):
            call, worlds = fault
            backward = _unsynced_backward(call)
            assert backward
            yield diagnostics.finding(
                MANUAL,
                call.point.site,
                worlds,
                message="this runs the model past its DDP wrapper, and the result is trained on",
                symptom="no error: the gradients are not averaged, so each rank trains a model of its own",
                trace=[diagnostics.wrap_step(call.wrapper), diagnostics.step(backward.point.site, "the backward pass")],
                suggestion=(
                    None,
                    "Call the wrapper. If the loss is computed in another method, move that into forward().",
                ),
            )


def _fails(query: Query, call: Forward) -> Cond:
    if not call.point.trace.is_script and any(wrappers_of(call.model)):
        return NEVER  # which it holds depends on the order of calls that we only guessed
    backward = _unsynced_backward(call)
    if backward is None or _reduces_by_hand(call):
        return NEVER
    cause = query.logic.both(call.case.when, backward.point.path)
    return query.failing_worlds(call.point, cause, origins=[call.wrapper.created_under]) & DDP


def _unsynced_backward(call: Forward) -> Sink | None:
    """A backward pass of this call's result, whose gradients are applied before any synced pass follows."""
    model = call.case.value
    assert isinstance(model, Object)
    bypass, synced = Taint(TaintKind.BYPASS, call.point.node, model), Taint(TaintKind.FORWARD, None, model)
    facts = call.point.trace.facts
    found = None
    for sink in facts[facts.index(call) :]:
        if not isinstance(sink, Sink):
            continue
        if sink.effect is Effect.BACKWARD and synced in sink.taints and (found or bypass in sink.taints):
            return None
        if sink.effect is Effect.BACKWARD and bypass in sink.taints:
            found = found or sink
        # A loss scaler that is given the optimizer makes the step too.
        owners = {taint.model for taint in sink.taints if taint.kind is TaintKind.PARAMETERS}
        if found and owners and sink.effect in (Effect.BACKWARD, Effect.STEP):
            return found if model in owners else None  # a generator trains through a critic that its step leaves alone
        if found and sink.effect is Effect.STEP:
            is_for_another = any(taint.kind is TaintKind.FORWARD for taint in found.taints)
            return None if is_for_another or model.is_frozen else found
    return None


def _reduces_by_hand(call: Forward) -> bool:
    for reduction in call.point.trace.of(GroupCall):
        if "reduce" in reduction.name:
            frame = reduction.point.frame
            text = frame.module.lines_of(frame.function.node) if frame.function else frame.module.text
            if re.search(r"\.grad\b", text) or _REDUCES_BY_HAND.search(_loop_around(reduction)):
                return True
    return False


def _loop_around(reduction: GroupCall) -> str:
    loops = reduction.point.loops
    return loops[-1].frame.module.lines[loops[-1].node.lineno - 1] if loops else ""
