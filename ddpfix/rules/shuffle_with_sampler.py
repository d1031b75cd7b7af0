"""`shuffle=True` beside a sampler."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codemods.edits import HOLE
from ddpfix.findings import Finding, Manual
from ddpfix.flow import loaders
from ddpfix.flow.conditions import DDP, NEVER, SINGLE, Cond, Sort
from ddpfix.flow.facts import LoaderMade
from ddpfix.flow.modules import Site, last_name
from ddpfix.flow.values import Alt, Kind, alts_of, is_none, possible
from ddpfix.rules.support import editing, telling
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault

MANUAL = Manual(
    name="shuffle-with-sampler",
    summary="`shuffle=True` beside a sampler",
    fault="""\
A `DataLoader` takes a sampler or shuffles by itself, never both. `shuffle=True` works while the sampler is None,
and raises `ValueError` once a distributed launch brings one.""",
    fix="""\
Safe. It becomes `shuffle=sampler is None`: a single process goes on shuffling, and the sampler shuffles for the
others. There is no fix where the sampler itself does not shuffle.""",
    wrong="""\
import os
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

sampler = None
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    sampler = DistributedSampler(range(8))
print(len(DataLoader(range(8), sampler=sampler, shuffle=True)))
""",
    right="""\
import os
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

sampler = None
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    sampler = DistributedSampler(range(8))
print(len(DataLoader(range(8), sampler=sampler, shuffle=sampler is None)))
""",
)


def check(evidence: Evidence) -> Iterator[Finding]:
    for visits in by_node(evidence.facts(LoaderMade)):
        if fault := first_fault(visits, lambda made: _fails(evidence, made)):
            made, worlds = fault
            alt, shuffle = _distributed(made)[0], _argument(made, "shuffle", 2)
            origin = [telling.step(alt.value.site, "the sampler is made here")] if alt.value.site else []
            yield telling.finding(
                MANUAL,
                Site(made.place.module, shuffle or made.place.node),
                worlds,
                message="the loader is told to shuffle, and gets a sampler too",
                symptom="ValueError: sampler option is mutually exclusive with shuffle",
                trace=[*origin, *telling.trail_steps(alt.trail)],
                remedy=_remedy(evidence, visits),
            )


def _distributed(made: LoaderMade) -> list[Alt]:
    """The samplers that a distributed launch brings. A plain one counts if only such a launch has it."""
    return [
        alt
        for alt in alts_of(made.sampler)
        if loaders.is_kind(alt.value, Kind.DISTRIBUTED_SAMPLER)
        or (loaders.is_kind(alt.value, Kind.PLAIN_SAMPLER) and alt.when == DDP)
    ]


def _fails(evidence: Evidence, made: LoaderMade) -> Cond:
    """`shuffle` counts as a guard, so one that depends on the launch in a way that we cannot relate is right."""
    logic, place = evidence.logic, made.place
    cause = evidence.any_of(alt.when for alt in _distributed(made))
    if not logic.both(cause, made.shuffle):
        return NEVER
    unknown = not place.episode.is_script
    guarded = replace(place, path=logic.both(place.path, made.shuffle))
    return evidence.witness(
        guarded,
        cause,
        origins=[cause, place.path],
        firm=SINGLE,
        doubts=lambda atom: unknown or atom.sort is not Sort.OPTION,
    )


def _argument(made: LoaderMade, name: str, index: int) -> ast.expr | None:
    call = made.place.node
    assert isinstance(call, ast.Call)
    named = next((keyword.value for keyword in call.keywords if keyword.arg == name), None)
    return named or (call.args[index] if index < len(call.args) else None)


def _remedy(evidence: Evidence, visits: Sequence[LoaderMade]) -> Remedy:
    logic, made = evidence.logic, visits[0]
    for visit in visits:
        has_sampler = evidence.any_of(alt.when for alt in alts_of(visit.sampler) if not is_none(alt.value))
        clashes = logic.both(visit.place.path, logic.both(visit.shuffle, has_sampler))
        if logic.without(clashes, visit.sampler_shuffles):
            return None, "Let the sampler shuffle, and pass `shuffle=sampler is None`. Without both, nothing shuffles."
    shuffle, sampler = _argument(made, "shuffle", 2), _argument(made, "sampler", 3)
    if shuffle and isinstance(sampler, ast.Call) and not any(is_none(s) for v in visits for s in possible(v.sampler)):
        template = "False"
    elif shuffle and sampler and editing.is_plain_reference(sampler):
        template = f"{ast.unparse(sampler)} is None"
        template = template if isinstance(shuffle, ast.Constant) else f"{HOLE} and {template}"
    elif isinstance(shuffle, ast.Constant) and isinstance(sampler, ast.IfExp) and _is_simple_switch(sampler):
        template = ast.unparse(ast.UnaryOp(ast.Not(), sampler.test))
    else:
        return None, "Shuffle only where there is no sampler."
    edits = editing.rewrite(Site(made.place.module, shuffle), template, shuffle if HOLE in template else None)
    return editing.fix_of("safe", edits), "Shuffle only where there is no sampler: the sampler shuffles by itself."


def _is_simple_switch(sampler: ast.IfExp) -> bool:
    """`Sampler(data) if distributed else None`, with a test that can be made twice."""
    calls = [last_name(part) for part in ast.walk(sampler.test) if isinstance(part, ast.Call)]
    is_pure = all(name.startswith(("is_", "get_")) for name in calls)
    return is_pure and isinstance(sampler.body, ast.Call) and ast.unparse(sampler.orelse) == "None"
