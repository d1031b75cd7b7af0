"""One dict given to two loader factories, the first of which leaves a sampler in it."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from codemods.edits import HOLE
from ddpfix.findings import Finding, Manual, Step
from ddpfix.flow.domain.builtin_objects import Dict
from ddpfix.flow.domain.facts import Access, DictChanged, LoaderMade, ParamsGiven, ProgramPoint, Use
from ddpfix.flow.domain.objects import Kind, Object, is_kind
from ddpfix.flow.domain.values import Value, cases_of, possible
from ddpfix.flow.domain.worlds import DDP, ONE_PROCESS, Cond
from ddpfix.flow.index.modules import Site
from ddpfix.query import diagnostics
from ddpfix.query.results import Query
from ddpfix.refactor import editing
from ddpfix.refactor.editing import Suggestion

MANUAL = Manual(
    name="shared-params",
    summary="One dict given to two loader factories, the first of which leaves a sampler in it",
    fault="""\
Under DDP a loader factory adds a `DistributedSampler` to the dict of parameters that it was given. If the caller
hands the same dict to a second factory, that one finds the first loader's sampler there: it crashes, or samples the
wrong dataset. super-gradients' `dataloaders` factories do this with `dataloader_params`.""",
    fix="""\
Safe. Each call gets a copy of the dict. The fix is unsafe where the factory also changes the dict in a launch that
works, and there is none where the caller reads the sampler back from it.""",
    wrong="""\
import os
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler


def make_loader(dataset, params):
    if dist.is_initialized() and "sampler" not in params:
        params["sampler"] = DistributedSampler(dataset, shuffle=False)
    return DataLoader(dataset, **params)


if "RANK" in os.environ:
    dist.init_process_group("gloo")
params = {"batch_size": 2}
train = make_loader(range(8), params)
val = make_loader(range(4), params)
print(list(val))
""",
    right="""\
import os
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler


def make_loader(dataset, params):
    if dist.is_initialized() and "sampler" not in params:
        params["sampler"] = DistributedSampler(dataset, shuffle=False)
    return DataLoader(dataset, **params)


if "RANK" in os.environ:
    dist.init_process_group("gloo")
params = {"batch_size": 2}
train = make_loader(range(8), dict(params))
val = make_loader(range(4), dict(params))
print(list(val))
""",
)

_WRONG_DATA = "the second loader samples the first one's dataset"
_HAS_NO_KEYS = "AttributeError: 'DistributedSampler' object has no attribute '{}'"


class _Clash(NamedTuple):
    params: Object
    first: Site
    """The argument through which the first factory got the dict."""
    second: Site
    worlds: Cond
    symptom: str
    trace: list[Step]


def check(query: Query) -> Iterator[Finding]:
    groups: dict[ast.AST, dict[ast.AST, _Clash]] = defaultdict(dict)
    for clash in (*_in_the_library(query), *_in_the_project(query)):
        groups[clash.first.node].setdefault(clash.second.node, clash)
    for group in groups.values():
        suggestion = _suggest(query, list(group.values()))
        for clash in group.values():
            yield diagnostics.finding(
                MANUAL,
                clash.second,
                clash.worlds,
                message=f"{diagnostics.quote(clash.second.node)} still holds the sampler of an earlier loader",
                symptom=clash.symptom,
                effect="silent" if clash.symptom == _WRONG_DATA else "crash",
                trace=[diagnostics.step(clash.first, "the same dict is given to this factory first"), *clash.trace],
                suggestion=suggestion,
            )


def _in_the_library(query: Query) -> Iterator[_Clash]:
    firsts: dict[Object, ParamsGiven] = {}
    for given in query.facts(ParamsGiven):
        first = firsts.setdefault(given.params, given)
        cause = query.logic.both(DDP, first.point.path)
        if first.expression is not given.expression and (worlds := query.failing_worlds(given.point, cause)):
            sites = (Site(one.point.module, one.expression) for one in (first, given))
            yield _Clash(given.params, next(sites), next(sites), worlds, _HAS_NO_KEYS.format("keys"), [])


def _in_the_project(query: Query) -> Iterator[_Clash]:
    for change in query.facts(DictChanged):
        for sampler in possible(change.value) if change.value else ():
            if is_kind(sampler, Kind.DISTRIBUTED_SAMPLER):
                yield from _later_uses(query, change, sampler)


def _later_uses(query: Query, change: DictChanged, sampler: Value) -> Iterator[_Clash]:
    for fact in change.point.trace.facts:
        if isinstance(fact, LoaderMade):
            held, symptom = fact.sampler, _WRONG_DATA
        elif isinstance(fact, Use) and fact.access is Access.READ and fact.subject is sampler:
            held, symptom = sampler, _HAS_NO_KEYS.format(fact.name)
        else:
            continue
        stale = query.any_of(case.when for case in cases_of(held) if case.value is sampler)
        arguments = _arguments_of_both_calls(change.point, fact.point, change.target) if stale else None
        if arguments and (worlds := query.failing_worlds(fact.point, query.logic.both(stale, change.point.path))):
            trace = [diagnostics.step(change.point.site, "which leaves its sampler in it")]
            yield _Clash(change.target, *arguments, worlds, symptom, trace)


def _arguments_of_both_calls(first: ProgramPoint, second: ProgramPoint, params: Object) -> tuple[Site, Site] | None:
    """The two arguments through which one function handed the dict to the calls that lead to these places."""
    frames = [[frame for frame, _ in point.stack()][::-1] for point in (first, second)]
    for ours, theirs in zip(*frames, strict=False):
        if ours is not theirs:
            if not (ours.caller and ours.arguments and theirs.arguments):
                return None
            if ours.call is theirs.call and list(ours.arguments) == list(theirs.arguments):
                return None  # the same loader is made again, and its old sampler still fits
            one, other = ours.arguments.expression_of(params), theirs.arguments.expression_of(params)
            # The first call must have made a loader, or the second is only the one that the sampler was meant for.
            made_one = any(any(frame is ours for frame, _ in made.point.stack()) for made in first.trace.of(LoaderMade))
            module = ours.caller.module
            return (Site(module, one), Site(module, other)) if one and other and made_one else None
    return None


def _suggest(query: Query, clashes: list[_Clash]) -> Suggestion:
    params, first = clashes[0].params, clashes[0].first
    changes = [change for change in query.facts(DictChanged) if change.target is params]
    if _reads_the_sampler(first, {change.point.frame.scope_node for change in changes}):
        return None, "Give each factory its own dict, and take the sampler from the loader instead of from the dict."
    template = f"dict({HOLE})" if isinstance(params, Dict) else f"{HOLE}.copy()"
    sites = [first, *(clash.second for clash in clashes)]
    edits = [edit for site in sites for edit in editing.rewrite(site, template, site.node)]
    working = ONE_PROCESS & ~clashes[0].worlds
    if any(query.logic.worlds[change.point.path] & working for change in changes):
        advice = "Pass copies. The second factory will no longer see what the first changed."
        return editing.fix_of("unsafe", edits), advice
    return editing.fix_of("safe", edits), "Give each factory a copy of the dict."


def _reads_the_sampler(params: Site, factories: set[ast.AST]) -> bool:
    module = params.module
    for key in module.strings("sampler"):
        match module.parent(key):
            case ast.Subscript(value=held) | ast.Call(func=ast.Attribute(value=held)):
                if ast.dump(held) == ast.dump(params.node) and module.scope_of(key) not in factories:
                    return True
    return False
