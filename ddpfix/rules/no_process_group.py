"""A `torch.distributed` call that is reached without a process group."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from codemods.edits import HOLE, Guard
from ddpfix.findings import FileEdit, Finding, Manual, Step
from ddpfix.flow import guesses
from ddpfix.flow.domain.bdd import Atom, AtomKind
from ddpfix.flow.domain.facts import Division, GroupCall
from ddpfix.flow.domain.values import Const, cases_of
from ddpfix.flow.domain.worlds import ALWAYS, DDP, NEVER, ONE_PROCESS, Cond
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import holds, span_of
from ddpfix.libraries.schema import Role
from ddpfix.query import diagnostics, exemptions, merging
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, effects, guarding, single_process
from ddpfix.refactor.editing import Suggestion

MANUAL = Manual(
    name="no-process-group",
    summary="A `torch.distributed` call that is reached without a process group",
    fault="""\
The program starts a process group only when it runs on several GPUs, but calls `barrier()`, `get_rank()` or a
collective in every launch. A program that always starts a group is distributed-only by design, and is not faulted.
Nor is a function that leaves the start to its caller, unless it guards another such call, or is the forward of a
module in a project that also runs alone. accelerate starts none
in a single process, and Horovod none at all. A call that comes before the start fails in every launch.""",
    fix="""\
Safe. The call goes under `if dist.is_initialized():`; the rank falls back to 0 and the world size to 1. A gather or
a scatter gets an `else` that copies this process's own value, which is unsafe where the list's length is not seen.

There is no fix for a sum that is then divided by a number that is not 1 in a single process, where several processes
can lack a group too, or where another call in the function would still fail.""",
    wrong="""\
import os
import torch.distributed as dist

if "RANK" in os.environ:
    dist.init_process_group("gloo")
dist.barrier()
print("ready")
""",
    right="""\
import os
import torch.distributed as dist

if "RANK" in os.environ:
    dist.init_process_group("gloo")
if dist.is_initialized():
    dist.barrier()
print("ready")
""",
)

_ERRORS = ("RuntimeError", "ValueError", "AssertionError")  # which one depends on torch's version
_STARTED_ONLY_HERE = "the process group is started only here"
_FALLBACKS = {Role.GROUP_RANK: 0, Role.GROUP_SIZE: 1}


class _InAModule(NamedTuple):
    """A call that a module's forward always makes. It is a fault if a script that may use the module runs alone."""

    finding: Finding


class _RunsAlone(NamedTuple):
    parts: tuple[Path, ...]
    cause: Step


def check(query: Query) -> Iterator[Finding | _InAModule | _RunsAlone]:
    trace = query.trace
    if trace.is_script and trace.starts and query.logic.worlds[trace.launched(query.logic)] & ONE_PROCESS:
        yield _RunsAlone(query.program.parts, diagnostics.step(trace.starts[0], _STARTED_ONLY_HERE))
    calls = (call for call in query.facts(GroupCall) if call.role is not Role.OPTIONAL_COLLECTIVE)
    by_function: dict[ast.AST, list[tuple[Finding, bool]]] = defaultdict(list)
    for visits in by_node(calls):
        if fault := first_fault(visits, lambda call: _fails(query, call)):
            found = _describe(query, visits, *fault), _cause(query, fault[0]) is not None
            by_function[fault[0].point.frame.scope_node].append(found)
    for findings in by_function.values():
        # With one crash left in it, a function is no nearer to running alone.
        blocker = min((finding.span.line for finding, _ in findings if not finding.fix), default=None)
        advice = f"Guard this together with line {blocker}, which has no fix and would still fail."
        for one, is_shown in findings:
            one = replace(one, fix=None, advice=advice) if one.fix and blocker else one
            yield one if is_shown else _InAModule(one)


def merge(results: Iterable[object]) -> Iterable[Finding]:
    results = list(results)
    scripts = [result for result in results if isinstance(result, _RunsAlone)]
    found = (
        replace(result.finding, trace=(script.cause, *result.finding.trace))
        for result in results
        if isinstance(result, _InAModule)
        for script in scripts
        if any(map(result.finding.path.is_relative_to, script.parts))
    )
    return merging.merge([*results, *found])


def _is_always_made_by_a_module(query: Query, call: GroupCall) -> bool:
    """Whether a module that no script was seen to build, and that is not meant for several GPUs, always gets here."""
    *_, (frame, _) = call.point.stack()
    method = frame.function
    if not (frame.is_guessed and method and method.owner and method.owner.is_module and method.name == "forward"):
        return False
    if call.point.path != ALWAYS or guesses.is_made_for_several_gpus(method.owner.label):
        return False
    uses = (site for site in query.program.find(method.owner.label) if isinstance(site.node, ast.Name | ast.Attribute))
    return not any(exemptions.is_guarded(*site) for site in uses)


def _describe(query: Query, visits: Sequence[GroupCall], call: GroupCall, worlds: Cond) -> Finding:
    why, suggestion = "a single process starts none", _suggest(query, visits)
    if any(is_horovods := list(map(_starts_horovod, query.trace.starts))):
        why, worlds = (
            ("Horovod starts none", worlds | DDP) if all(is_horovods) else ("not every launch starts one", worlds)
        )
        suggestion = None, "Under Horovod, use its own call. A guard would skip this one on several ranks too."
    elif worlds & DDP or any(_is_too_early(query, visit) for visit in visits):
        why = "runs before that is started"
        suggestion = None, "Move it below the start of the group. A guard would let every rank act as the only one."
    return diagnostics.finding(
        MANUAL,
        call.point.site,
        worlds,
        message=f"`{call.name}()` needs a process group, and {why}",
        symptom="ValueError: Default process group has not been initialized",
        trace=[*filter(None, [_cause(query, call)]), *diagnostics.call_steps(call.point)],
        suggestion=suggestion,
    )


def _starts_horovod(start: Site) -> bool:
    return isinstance(start.node, ast.Call) and start.module.dotted(start.node.func).startswith("horovod.")


def _is_too_early(query: Query, call: GroupCall) -> bool:
    return bool(query.trace.starts) and not query.logic.worlds[call.point.started] & DDP


def _precedes_the_start(query: Query, call: GroupCall) -> bool:
    """Whether a distributed launch certainly gets here before it starts its group.

    `is_initialized()` counts as true in such a launch from the outset, so the call must not stand under that.
    """
    point, trace = call.point, query.trace
    if not _is_too_early(query, call) or trace.joined or trace.skipped_modules:
        return False
    module, start = trace.starts[0]
    if "is_initialized" in module.references(module.scope_of(start)).called or not trace.is_script:
        return False  # someone else may have started it
    is_beside = module is point.module and any(
        holds(line, start) for line in module.block_of(module.statement_of(point.node))
    )
    return is_beside or bool(query.logic.worlds[point.path] & ONE_PROCESS)


def _cause(query: Query, call: GroupCall) -> Step | None:
    """What shows that the program is meant to run without a group too. Unless something does, it is not."""
    point, trace = call.point, call.point.trace
    if trace.starts:
        return diagnostics.step(trace.starts[0], _STARTED_ONLY_HERE)
    if trace.joined and call.role is not Role.DISTRIBUTED_SAMPLER:
        return diagnostics.step(trace.joined, "a process group is started here, but only in a distributed launch")
    others, worlds = trace.of(GroupCall), query.logic.worlds
    if any(other.role in _FALLBACKS and worlds[other.point.path] & ONE_PROCESS for other in others):
        return None  # a guard on the group's size allows for a group of one, not for none
    for other in others:
        is_guarded = other.role is not Role.OPTIONAL_COLLECTIVE and worlds[other.point.path] == DDP
        if is_guarded and other.point.frame is point.frame:
            return diagnostics.step(other.point.site, "this call is guarded, so the function also runs without a group")
    return None


def _fails(query: Query, call: GroupCall) -> Cond:
    point = call.point
    if _precedes_the_start(query, call):
        worlds = query.failing_worlds(point, ALWAYS, origins=[query.trace.started])
        return worlds and exemptions.unless_intended(query, point, worlds, *_ERRORS)
    if not query.logic.worlds[point.path] & ONE_PROCESS or call.on_subgroup:
        return NEVER
    if not (_cause(query, call) or _is_always_made_by_a_module(query, call)):
        return query.exempt(point, "nothing shows that this code is meant to run without a group")
    if any(start.module in point.trace.skipped_modules for start in point.trace.starts):
        return query.exempt(point, "a call that may start the group was not followed")

    def is_any(atom: Atom) -> bool:
        return True

    # Under an option of its own, a distributed sampler is what that option asks for.
    untrusted = is_any if call.role is Role.DISTRIBUTED_SAMPLER else None
    worlds = query.failing_worlds(
        point, query.logic.without(ONE_PROCESS, point.trace.started), origins=(), untrusted=untrusted
    )
    return worlds and exemptions.unless_intended(query, point, worlds, *_ERRORS)


def _suggest(query: Query, visits: Sequence[GroupCall]) -> Suggestion:
    call, (module, node) = visits[0], visits[0].point.site
    if any(_may_lack_it_in_ddp(query, visit) for visit in visits):
        return None, (
            "An option can leave several processes without a group too, and a guard would let each train alone. Start "
            "the group whenever there are several, and then guard this."
        )
    test, imports = _is_initialized(call.point.site)
    if call.role in _FALLBACKS:
        edits = editing.rewrite(call.point.site, f"{HOLE} if {test} else {_FALLBACKS[call.role]}", node)
        return editing.fix_of("safe", edits + imports), f"Fall back to {_FALLBACKS[call.role]} without a group."
    if call.role is Role.DISTRIBUTED_SAMPLER:
        return None, "Give it both `num_replicas` and `rank`, or use a plain sampler where there is no group."
    alone = single_process.stand_in(query, call.point.site, call.name)
    if alone is None or not editing.is_discarded(call.point.site):
        return None, f"Skipping the call would leave its result unset. Unless `{test}`, use this process's own value."
    statement = module.statement_of(node)
    if "broadcast" in call.name and any(map(_is_never_filled_alone, visits)):
        return None, f"A single process skips the rank test that fills this. Let it in there, then guard by `{test}`."
    if "reduce" in call.name and any(_is_divided_wrongly(query, visit) for visit in visits):
        return None, f"Guard this by `{test}`, together with the division after it: its divisor may not be 1."
    edits = editing.edits_in(module, Guard(span_of(statement), test, alone.code)) + imports
    if alone.doubt:
        return editing.fix_of("unsafe", edits), f"Without a group, use this process's own value. {alone.doubt}"
    advice = "Use this process's own value" if alone.code else "Skip the call"
    loss = effects.lost_with(query, call.point, statement, meant=[node])
    return guarding.skipping(edits, loss, f"{advice} without a group: one process has no one to meet.")


def _may_lack_it_in_ddp(query: Query, call: GroupCall) -> bool:
    """Whether the start hangs on an option that does not look like a choice of the launch."""
    logic, point = query.logic, call.point
    launch_like = {index for index in logic.support(point.started) if logic.atoms[index].kind is not AtomKind.OPTION}
    unstarted = logic.without(logic.both(point.path, DDP), logic.for_some(point.started, launch_like))
    return bool(point.trace.starts) and unstarted != NEVER


def _is_initialized(site: Site) -> tuple[str, list[FileEdit]]:
    callee = site.node.func if isinstance(site.node, ast.Call) else None
    if isinstance(callee, ast.Attribute) and editing.is_plain_reference(callee):
        return f"{ast.unparse(callee.value)}.is_initialized()", []
    name, imports = editing.imported(site.module, "torch.distributed", "is_initialized")
    return f"{name}()", imports


def _is_never_filled_alone(call: GroupCall) -> bool:
    arguments = call.point.node.args if isinstance(call.point.node, ast.Call) else []
    sent = {name for argument in arguments[:1] for name in editing.names_in(argument)}
    return any(sent & editing.names_in(line) for test in call.point.frame.first_rank_tests for line in test.body)


def _is_divided_wrongly(query: Query, call: GroupCall) -> bool:
    """Whether the function divides by a count of processes or GPUs that is not 1 in a single process."""
    return any(
        query.logic.meet(query.logic.both(division.point.path, ONE_PROCESS), case.when)
        for division in query.facts(Division)
        if division.point.frame is call.point.frame
        for case in cases_of(division.divisor)
        if not (isinstance(case.value, Const) and case.value.value in (1, "1"))
    )
