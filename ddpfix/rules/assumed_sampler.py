"""`set_epoch` on a sampler that is only sometimes distributed."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from codemods.edits import Guard
from ddpfix.findings import Finding, Manual
from ddpfix.flow import loaders
from ddpfix.flow.conditions import ALWAYS, DDP, NEVER, SINGLE, Cond, Sort
from ddpfix.flow.facts import Access, Use
from ddpfix.flow.modules import last_name, span_of
from ddpfix.flow.values import Alt, Kind, Object, Unbound, alts_of, is_missing, possible
from ddpfix.rules.support import editing, effects, excuses, guarding, telling
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault

MANUAL = Manual(
    name="assumed-sampler",
    summary="`set_epoch` on a sampler that is only sometimes distributed",
    fault="""\
Only a `DistributedSampler` has `set_epoch`. In a single process the loader has a plain sampler, or the variable is
None, and the call raises `AttributeError`.""",
    fix="""\
Safe. The call goes under a guard: a plain sampler reshuffles by itself.

There is no fix where it fails in `ddp`. There a guard would hide that every rank reads the same data.""",
    wrong="""\
import os
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

sampler = None
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    sampler = DistributedSampler(range(8))
loader = DataLoader(range(8), sampler=sampler)
for epoch in range(2):
    loader.sampler.set_epoch(epoch)
    print(len(list(loader)))
""",
    right="""\
import os
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler

sampler = None
if "RANK" in os.environ:
    dist.init_process_group("gloo")
    sampler = DistributedSampler(range(8))
loader = DataLoader(range(8), sampler=sampler)
for epoch in range(2):
    if hasattr(loader.sampler, "set_epoch"):
        loader.sampler.set_epoch(epoch)
    print(len(list(loader)))
""",
)


def check(evidence: Evidence) -> Iterator[Finding]:
    calls = (use for use in evidence.facts(Use) if _asks_for_set_epoch(use))
    for visits in by_node(calls):
        if fault := first_fault(visits, lambda use: _fails(evidence, use)):
            use, worlds = fault
            alt = next(alt for alt in _plain(use) if evidence.logic.both(alt.when, use.place.path))
            kind = alt.value.label if isinstance(alt.value, Object) else "NoneType"
            origin = [telling.step(alt.value.site, "no distributed sampler is made here")] if alt.value.site else []
            yield telling.finding(
                MANUAL,
                use.place.site,
                worlds,
                message=f"{telling.quote(use.expression)} is not always distributed, and then has no `set_epoch`",
                symptom=f"NameError: {telling.quote(use.expression)} is not bound"
                if isinstance(alt.value, Unbound)
                else f"AttributeError: '{kind}' object has no attribute 'set_epoch'",
                trace=[*origin, *telling.trail_steps(alt.trail)],
                remedy=_remedy(evidence, visits, worlds),
            )


def _asks_for_set_epoch(use: Use) -> bool:
    if use.access is not Access.NAME:
        return use.name == "set_epoch" and use.access is Access.METHOD
    is_sampler = any(loaders.is_kind(option, Kind.DISTRIBUTED_SAMPLER) for option in possible(use.subject))
    return is_sampler and last_name(use.place.module.parent(use.expression)) == "set_epoch"


def _plain(use: Use) -> list[Alt]:
    """The alternatives that lack `set_epoch`. None counts only beside a distributed sampler."""
    is_optional = any(loaders.is_kind(option, Kind.DISTRIBUTED_SAMPLER) for option in possible(use.subject))
    return [alt for alt in alts_of(use.subject) if _is_plain(alt.value) or (is_optional and is_missing(alt.value))]


def _is_plain(value: object) -> bool:
    is_sampler = isinstance(value, Object) and value.kind in (Kind.PLAIN_SAMPLER, Kind.BATCH_SAMPLER)
    return (
        is_sampler
        and isinstance(value, Object)
        and not (value.cls and value.cls.has("set_epoch"))
        and "set_epoch" not in value.hot
    )


def _fails(evidence: Evidence, use: Use) -> Cond:
    if excuses.is_handled(use.place, "AttributeError", skipping_is_meant=True):
        return NEVER
    logic, plain = evidence.logic, evidence.any_of(alt.when for alt in _plain(use))
    if use.access is Access.NAME:  # it must be unbound for want of a launch, and not for some other reason
        others = {index for index in logic.support(plain) if logic.atoms[index].sort is not Sort.LAUNCH}
        plain = logic.without(plain, logic.for_some(logic.negate(plain), others - logic.support(use.place.path)))
    return evidence.witness(use.place, plain, firm=ALWAYS & ~SINGLE)


def _remedy(evidence: Evidence, visits: Sequence[Use], worlds: Cond) -> Remedy:
    use, module = visits[0], visits[0].place.module
    if worlds & DDP:
        return None, "Give the loader a DistributedSampler. A guard would hide that every rank reads the same data."
    statement, sampler = module.statement_of(use.place.node), ast.unparse(use.expression)
    own = guarding.own_calls(module, use.expression, statement)
    if own is None or effects.impure_part(evidence, use.place.frame, statement, own):
        return None, "Call it only where the sampler has `set_epoch`."
    is_optional = all(is_missing(alt.value) for visit in visits for alt in _plain(visit))
    test = f"{sampler} is not None" if is_optional else f'hasattr({sampler}, "set_epoch")'
    edits = editing.edits_in(module, Guard(span_of(statement), test))
    bindings = guarding.bindings_to_none(evidence, visits)
    if bindings is None:
        return None, "Call it only under the test that makes the sampler."
    return editing.fix_of("safe", edits + bindings), "Skip the call for a plain sampler, which reshuffles by itself."
