"""Only some ranks reach a collective, or a DDP forward."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from ddpfix.findings import Finding, Manual, Step
from ddpfix.flow import models
from ddpfix.flow.conditions import ALWAYS, DDP, MAIN_RANK, NEVER, OTHER_RANK, Cond, Sort
from ddpfix.flow.facts import Break, Effect, Forward, GroupCall, Sink
from ddpfix.flow.modules import last_name
from ddpfix.flow.values import cores
from ddpfix.libraries.schema import Role
from ddpfix.rules.support import editing, telling, unwrapping
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault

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

Meeting = GroupCall | Forward
_HANGS = "the run hangs until the process group times out"
_SAME_CALL = dict.fromkeys(("main_process_first", "monitored_barrier", "wait_for_everyone"), "barrier")


def check(evidence: Evidence) -> Iterator[Finding]:
    meetings = evidence.once(_meetings)
    sides = {meeting: side for meeting in meetings if (side := _side(evidence, meeting))}
    for visits in by_node(meetings):
        if fault := first_fault(visits, lambda meeting: _fails(evidence, meeting, sides)):
            yield _describe(evidence, visits, sides, *fault)
    for exits in by_node(evidence.facts(Break)):
        if found := next(filter(None, (_stops_alone(evidence, leaving, meetings) for leaving in exits)), None):
            yield found


def _stops_alone(evidence: Evidence, leaving: Break, meetings: Sequence[Meeting]) -> Finding | None:
    """Early stopping on the first rank: the others go on to the loop's next pass, and wait there."""
    logic, place, loop = evidence.logic, leaving.place, leaving.place.loops[-1]
    if logic.worlds[loop.broken] & DDP != MAIN_RANK or loop.has_returned or loop.is_unrolled:
        return None
    for meeting in meetings:
        is_for_all = logic.worlds[_reach(evidence, meeting)] & DDP == DDP and not _is_harmless(evidence, meeting)
        if (
            loop in meeting.place.loops
            and is_for_all
            and evidence.witness(place, MAIN_RANK, origins=[meeting.place.path])
        ):
            trace = [telling.step(meeting.place.site, "the other ranks wait here, in the next pass")]
            advice = "Decide on the first rank, broadcast the decision, and leave the loop on every rank."
            return telling.finding(
                MANUAL,
                place.site,
                DDP,
                message="only the first rank leaves this loop",
                symptom=_HANGS,
                trace=[telling.step(place.parting, "the ranks part here"), *trace] if place.parting else trace,
                remedy=(None, advice),
            )
    return None


def _meetings(evidence: Evidence) -> list[Meeting]:
    return [
        *(call for call in evidence.facts(GroupCall) if call.role in (Role.COLLECTIVE, Role.OPTIONAL_COLLECTIVE)),
        *(call for call in evidence.facts(Forward) if call.through_wrapper),
    ]


def _reach(evidence: Evidence, meeting: Meeting) -> Cond:
    path = meeting.place.path
    return evidence.logic.both(path, meeting.alt.when) if isinstance(meeting, Forward) else path


def _alone(evidence: Evidence, meeting: Meeting, side: Cond) -> Cond:
    """The options under which the ranks on one side get here, and the others do not."""
    logic, reach = evidence.logic, _reach(evidence, meeting)
    if reach <= ALWAYS and reach & DDP in (NEVER, DDP):
        return NEVER
    ours, theirs = logic.in_world(reach, side), logic.in_world(reach, DDP ^ side)
    # What one rank computes, another may have been sent.
    computed = {index for index in logic.support(theirs) if logic.atoms[index].sort is not Sort.OPTION}
    if ours == theirs or (side == OTHER_RANK and theirs != NEVER):  # the first rank may well give up on an error
        return NEVER
    return logic.without(ours, logic.for_some(theirs, computed))


def _is_partner(evidence: Evidence, meeting: Meeting, other: Meeting, side: Cond) -> bool:
    """Whether the ranks on that side may make `other` by themselves."""
    logic, reach = evidence.logic, _reach(evidence, other)
    ours, theirs = logic.in_world(reach, side), logic.in_world(reach, DDP ^ side)
    if isinstance(other, Forward) and other.place.node is not meeting.place.node:
        # Every rank trains, so only a forward that is all their own is a partner.
        return ours != NEVER and theirs == NEVER
    return logic.without(ours, theirs) != NEVER


def _side(evidence: Evidence, meeting: Meeting) -> Cond:
    return next((side for side in (MAIN_RANK, OTHER_RANK) if _alone(evidence, meeting, side)), NEVER)


def _family(meeting: Meeting) -> str:
    return "forward" if isinstance(meeting, Forward) else _SAME_CALL.get(meeting.name, meeting.name)


def _fails(evidence: Evidence, meeting: Meeting, sides: dict[Meeting, Cond]) -> Cond:
    side, logic, place = sides.get(meeting), evidence.logic, meeting.place
    if not side or place.is_past_a_crash or _is_harmless(evidence, meeting) or not place.episode.is_whole:
        return NEVER
    others = (other for other in evidence.once(_meetings) if _may_pair(meeting, other))
    if any(_is_partner(evidence, meeting, other, DDP ^ side) for other in others):
        return NEVER
    alone = _alone(evidence, meeting, side)
    viable = evidence.viable(place, alone)
    viable = logic.both(logic.in_world(viable, MAIN_RANK), logic.in_world(viable, OTHER_RANK))
    settled = logic.support(place.episode.started) | logic.support(
        meeting.wrapper.born if isinstance(meeting, Forward) else NEVER
    )
    doubtful = {index for index in logic.support(alone) - settled if logic.atoms[index].sort is Sort.LAUNCH}
    return side if evidence.certain(alone, viable, doubtful) else NEVER


def _is_harmless(evidence: Evidence, meeting: Meeting) -> bool:
    if isinstance(meeting, GroupCall):
        return meeting.on_subgroup
    wrapper = meeting.wrapper
    is_torchs = wrapper.wrapper.has("broadcast_buffers")
    is_bare = all(models.is_bufferless(evidence.run, core) for core in cores(wrapper))
    has_nothing_to_send = is_bare or not (wrapper.broadcasts_buffers and is_torchs)
    return has_nothing_to_send and not _is_trained_on(evidence, meeting)


def _is_trained_on(evidence: Evidence, forward: Forward) -> bool:
    """Whether the ranks that make a forward pass go on to a backward pass, which waits for the others' gradients."""
    place, worlds = forward.place, evidence.logic.worlds
    return place.grad and any(
        worlds[sink.place.path] & DDP == worlds[place.path] & DDP
        for sink in place.episode.of(Sink)
        if sink.effect is Effect.BACKWARD and last_name(sink.place.node) != "grad"  # which DDP's hooks do not see
    )


def _may_pair(ours: Meeting, theirs: Meeting) -> bool:
    """In a library we cannot tell who calls what, so any counterpart in the same file may be the partner."""
    episode = ours.place.episode
    is_near = theirs.place.episode is episode or (not episode.is_script and theirs.place.module is ours.place.module)
    return _family(ours) == _family(theirs) and (is_near or theirs.place.module in episode.passed_over)


def _describe(
    evidence: Evidence, visits: Sequence[Meeting], sides: dict[Meeting, Cond], meeting: Meeting, side: Cond
) -> Finding:
    who = "the first rank" if side & MAIN_RANK else "the ranks after the first"
    if isinstance(meeting, GroupCall):
        message, trace = f"only {who} reach{'es' * bool(side & MAIN_RANK)} `{meeting.name}()`", _parting(meeting)
        remedy: Remedy = None, "Make this call on every rank, and keep only the use of its result under the rank test."
    else:
        message = f"DDP's forward runs on {who} alone, which hangs if the model has buffers"
        trace, remedy = (
            [telling.wrap_step(meeting.wrapper), *_parting(meeting)],
            _evaluate_inside(evidence, visits, sides),
        )
    return telling.finding(
        MANUAL, meeting.place.site, side, message=message, symptom=_HANGS, trace=trace, remedy=remedy
    )


def _parting(meeting: Meeting) -> list[Step]:
    parting = meeting.place.parting
    steps = [telling.step(parting, "the ranks part here")] if parting else []
    return [*steps, *telling.call_steps(meeting.place, parting)]


def _evaluate_inside(evidence: Evidence, visits: Sequence[Meeting], sides: dict[Meeting, Cond]) -> Remedy:
    place = visits[0].place
    callee = vars(place.node).get("func")
    if any(visit.place.grad or visit not in sides for visit in visits) or callee is None:
        return None, "Run this on every rank. To evaluate on one alone, pass the inner model here, under `no_grad`."
    if isinstance(callee, ast.Attribute) and (callee.attr == "forward" or callee.attr.endswith("_step")):
        callee = callee.value
    unwrap = unwrapping.choose(evidence, place.site, [visit.model for visit in visits if isinstance(visit, Forward)])
    return editing.fix_of("unsafe", unwrap.around(place.module, callee)), (
        f"Call `{unwrap.of(callee)}`. It will use this rank's own buffers, and wait for no one."
    )
