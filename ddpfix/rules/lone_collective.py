"""Only some ranks reach a collective, or a DDP forward."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ddpfix.findings import Finding, Manual, Step
from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.facts import Break, Effect, Forward, GroupCall, Sink
from ddpfix.flow.domain.worlds import ALWAYS, DDP, MAIN_RANK, NEVER, OTHER_RANK, Cond
from ddpfix.flow.index.syntax import last_name
from ddpfix.libraries.schema import Role
from ddpfix.query import buffers, diagnostics
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, unwrapping
from ddpfix.refactor.editing import Suggestion

MANUAL = Manual(
    name="lone-collective",
    summary="Only some ranks reach a collective, or a DDP forward",
    fault="""\
A collective waits until every rank has made the same call. Under a rank test, or past an early return, it waits for
ever, or pairs up with some other call. DDP's forward is a collective too, since it broadcasts the model's buffers.
Calls that pair up across the arms of a rank test are right, and so are those on a sub-group.""",
    fix="""\
None for a collective: make the call on every rank, and keep only the use of its result under the test.

Unsafe for evaluation on one rank: it goes through the inner model, with that rank's own buffers.""",
    wrong="""\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
seen = torch.ones(1)
if dist.get_rank() == 0:
    dist.all_reduce(seen)
    print(seen)
""",
    right="""\
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
seen = torch.ones(1)
dist.all_reduce(seen)
if dist.get_rank() == 0:
    print(seen)
""",
)

SyncPoint = GroupCall | Forward
_HANGS = "the run hangs until the process group times out"
_SAME_CALL = dict.fromkeys(("main_process_first", "monitored_barrier", "wait_for_everyone"), "barrier")


def check(query: Query) -> Iterator[Finding]:
    syncs = query.once(_sync_points)
    sides = {sync: side for sync in syncs if (side := _side(query, sync))}
    for visits in by_node(syncs):
        if fault := first_fault(visits, lambda sync: _fails(query, sync, sides)):
            yield _describe(query, visits, sides, *fault)
    for exits in by_node(query.facts(Break)):
        if found := next(filter(None, (_stops_alone(query, leaving, syncs) for leaving in exits)), None):
            yield found


def _stops_alone(query: Query, leaving: Break, syncs: Sequence[SyncPoint]) -> Finding | None:
    """Early stopping on the first rank: the others go on to the loop's next pass, and wait there."""
    logic, point, loop = query.logic, leaving.point, leaving.point.loops[-1]
    if logic.worlds[loop.broken] & DDP != MAIN_RANK or loop.has_returned or loop.is_unrolled:
        return None
    for sync in syncs:
        is_for_all = logic.worlds[_reach(query, sync)] & DDP == DDP and not _is_harmless(query, sync)
        if (
            loop in sync.point.loops
            and is_for_all
            and query.failing_worlds(point, MAIN_RANK, origins=[sync.point.path])
        ):
            trace = [diagnostics.step(sync.point.site, "the other ranks wait here, in the next pass")]
            advice = "Decide on the first rank, broadcast the decision, and leave the loop on every rank."
            return diagnostics.finding(
                MANUAL,
                point.site,
                DDP,
                message="only the first rank leaves this loop",
                symptom=_HANGS,
                trace=[diagnostics.step(point.rank_branch, "the ranks part here"), *trace]
                if point.rank_branch
                else trace,
                suggestion=(None, advice),
            )
    return None


def _sync_points(query: Query) -> list[SyncPoint]:
    return [
        *(call for call in query.facts(GroupCall) if call.role in (Role.COLLECTIVE, Role.OPTIONAL_COLLECTIVE)),
        *(call for call in query.facts(Forward) if call.through_wrapper),
    ]


def _reach(query: Query, sync: SyncPoint) -> Cond:
    path = sync.point.path
    return query.logic.both(path, sync.case.when) if isinstance(sync, Forward) else path


def _alone(query: Query, sync: SyncPoint, side: Cond) -> Cond:
    """The options under which the ranks on one side get here, and the others do not."""
    logic, reach = query.logic, _reach(query, sync)
    if reach <= ALWAYS and reach & DDP in (NEVER, DDP):
        return NEVER
    ours, theirs = logic.in_world(reach, side), logic.in_world(reach, DDP ^ side)
    # What one rank computes, another may have been sent.
    computed = {index for index in logic.support(theirs) if logic.atoms[index].kind is not AtomKind.OPTION}
    if ours == theirs or (side == OTHER_RANK and theirs != NEVER):  # the first rank may well give up on an error
        return NEVER
    return logic.without(ours, logic.for_some(theirs, computed))


def _is_partner(query: Query, sync: SyncPoint, other: SyncPoint, side: Cond) -> bool:
    """Whether the ranks on that side may make `other` by themselves."""
    logic, reach = query.logic, _reach(query, other)
    ours, theirs = logic.in_world(reach, side), logic.in_world(reach, DDP ^ side)
    if isinstance(other, Forward) and other.point.node is not sync.point.node:
        # Every rank trains, so only a forward that is all their own is a partner.
        return ours != NEVER and theirs == NEVER
    return logic.without(ours, theirs) != NEVER


def _side(query: Query, sync: SyncPoint) -> Cond:
    return next((side for side in (MAIN_RANK, OTHER_RANK) if _alone(query, sync, side)), NEVER)


def _family(sync: SyncPoint) -> str:
    return "forward" if isinstance(sync, Forward) else _SAME_CALL.get(sync.name, sync.name)


def _fails(query: Query, sync: SyncPoint, sides: dict[SyncPoint, Cond]) -> Cond:
    side, logic, point = sides.get(sync), query.logic, sync.point
    if not side or point.is_past_a_crash or _is_harmless(query, sync) or not point.trace.is_complete:
        return NEVER
    others = (other for other in query.once(_sync_points) if _may_pair(sync, other))
    if any(_is_partner(query, sync, other, DDP ^ side) for other in others):
        return NEVER
    alone = _alone(query, sync, side)
    viable = query.viable(point, alone)
    viable = logic.both(logic.in_world(viable, MAIN_RANK), logic.in_world(viable, OTHER_RANK))
    settled = logic.support(point.trace.started) | logic.support(
        sync.wrapper.created_under if isinstance(sync, Forward) else NEVER
    )
    doubtful = {index for index in logic.support(alone) - settled if logic.atoms[index].kind is AtomKind.LAUNCH}
    return side if query.certain(point, alone, viable, doubtful) else NEVER


def _is_harmless(query: Query, sync: SyncPoint) -> bool:
    if isinstance(sync, GroupCall):
        return sync.on_subgroup
    wrapper = sync.wrapper
    is_torchs = wrapper.spec.has("broadcast_buffers")
    has_nothing_to_send = not (wrapper.broadcasts_buffers and is_torchs and buffers.sign_of_buffers(query, wrapper))
    return has_nothing_to_send and not _is_trained_on(query, sync)


def _is_trained_on(query: Query, forward: Forward) -> bool:
    """Whether the ranks that make a forward pass go on to a backward pass, which waits for the others' gradients."""
    point, worlds = forward.point, query.logic.worlds
    return point.grad and any(
        worlds[sink.point.path] & DDP == worlds[point.path] & DDP
        for sink in point.trace.of(Sink)
        if sink.effect is Effect.BACKWARD and last_name(sink.point.node) != "grad"  # which DDP's hooks do not see
    )


def _may_pair(ours: SyncPoint, theirs: SyncPoint) -> bool:
    """In a library we cannot tell who calls what, so any counterpart in the same file may be the partner."""
    trace = ours.point.trace
    is_near = theirs.point.trace is trace or (not trace.is_script and theirs.point.module is ours.point.module)
    return _family(ours) == _family(theirs) and (is_near or theirs.point.module in trace.skipped_modules)


def _describe(
    query: Query, visits: Sequence[SyncPoint], sides: dict[SyncPoint, Cond], sync: SyncPoint, side: Cond
) -> Finding:
    who = "the first rank" if side & MAIN_RANK else "the ranks after the first"
    if isinstance(sync, GroupCall):
        message, trace = f"only {who} reach{'es' * bool(side & MAIN_RANK)} `{sync.name}()`", _branch_steps(sync)
        suggestion: Suggestion = (
            None,
            "Make this call on every rank, and keep only the use of its result under the rank test.",
        )
    else:
        message = f"DDP's forward runs on {who} alone, which hangs if the model has buffers"
        trace, suggestion = (
            [diagnostics.wrap_step(sync.wrapper), *_branch_steps(sync)],
            _evaluate_inside(query, visits, sides),
        )
    return diagnostics.finding(
        MANUAL, sync.point.site, side, message=message, symptom=_HANGS, trace=trace, suggestion=suggestion
    )


def _branch_steps(sync: SyncPoint) -> list[Step]:
    rank_branch = sync.point.rank_branch
    steps = [diagnostics.step(rank_branch, "the ranks part here")] if rank_branch else []
    return [*steps, *diagnostics.call_steps(sync.point, rank_branch)]


def _evaluate_inside(query: Query, visits: Sequence[SyncPoint], sides: dict[SyncPoint, Cond]) -> Suggestion:
    point = visits[0].point
    callee = vars(point.node).get("func")
    if any(visit.point.grad or visit not in sides for visit in visits) or callee is None:
        return None, "Run this on every rank. To evaluate on one alone, pass the inner model here, under `no_grad`."
    if isinstance(callee, ast.Attribute) and (callee.attr == "forward" or callee.attr.endswith("_step")):
        callee = callee.value
    unwrap = unwrapping.choose(query, point.site, [visit.model for visit in visits if isinstance(visit, Forward)])
    return editing.fix_of("unsafe", unwrap.around(point.module, callee)), (
        f"Call `{unwrap.of(callee)}`. It will use this rank's own buffers, and wait for no one."
    )
