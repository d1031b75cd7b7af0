"""An attribute, method, subscript, `len` or loop that the wrapper lacks."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ddpfix.findings import Finding, Manual
from ddpfix.flow import wrapping
from ddpfix.flow.conditions import NEVER, Cond
from ddpfix.flow.facts import Access, Use
from ddpfix.flow.modules import Module
from ddpfix.flow.uses import WRAPPER_ONLY
from ddpfix.flow.values import Object, Wrapped, cores, layers
from ddpfix.rules.support import editing, excuses, hoisting, telling, training, unwrapping, weights
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault
from ddpfix.rules.support.telling import quote

MANUAL = Manual(
    name="wrapped-attribute",
    summary="An attribute, method, subscript, `len` or loop that the wrapper lacks",
    fault="""\
`DataParallel` and `DistributedDataParallel` hold your model, and do not pass its attributes on. `model.stride`
works on one GPU, and raises `AttributeError` once the model is wrapped. A name that the program wrote on the
wrapper itself can be read back from it, and is left alone.""",
    fix="""\
Safe. A statement that reads a plain setting moves above the wrap. Any other read becomes `unwrap(model).stride`,
with the file's own helper if it has one that fits. A `state_dict()` that the crash always kept from being saved is
unwrapped too.

There is no fix where the result is trained on, or where parameters are frozen or replaced. Going through the inner
model there skips DDP's gradient averaging, and the ranks would drift apart without an error. Nor is there one where
the value meets the wrapper's prefixed parameter names, or a method uses a name that is kept on the wrapper.""",
    wrong="""\
import os
import torch

model = torch.nn.Linear(4, 2)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
print(model.out_features)
""",
    right="""\
import os
import torch

model = torch.nn.Linear(4, 2)
print(model.out_features)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
""",
)

_READS = (Access.READ, Access.METHOD, Access.UPDATE, Access.ITEM, Access.LENGTH, Access.LOOP)
_TRAINED_ELSEWHERE = (
    "This file also trains through this child, which only the model's forward() can do. Move that work first, and "
    "this with it."
)
_PROTOCOL_ERRORS = {
    "__getitem__": ("cannot be indexed", "TypeError: '{}' object is not subscriptable"),
    "__len__": ("has no length", "TypeError: object of type '{}' has no len()"),
    "__iter__": ("cannot be looped over", "TypeError: '{}' object is not iterable"),
}


def check(evidence: Evidence) -> Iterator[Finding]:
    reads = (
        use for use in evidence.facts(Use) if use.blocked and use.access in _READS and use.name not in WRAPPER_ONLY
    )
    found = [
        (visits, fault)
        for visits in by_node(reads)
        if (fault := first_fault(visits, lambda use: _fails(evidence, use)))
    ]
    findings = [_describe(evidence, visits, *fault) for visits, fault in found]
    trained = {
        _child(visits[0])
        for (visits, _), one in zip(found, findings, strict=True)
        if one.advice == training.SKIPS_AVERAGING
    }
    by_function = defaultdict(list)
    for (visits, _), finding in zip(found, findings, strict=True):
        if finding.fix and visits[0].access is Access.READ and _child(visits[0]) in trained and _is_kept(visits[0]):
            finding = replace(finding, fix=None, advice=_TRAINED_ELSEWHERE)
        by_function[visits[0].place.module.scope_of(visits[0].place.node)].append((visits, finding))
    for group in by_function.values():
        yield from _with_their_weights(evidence, group)


def _child(use: Use) -> tuple[Module, str]:
    return use.place.module, ast.unparse(use.place.node)


def _is_kept(use: Use) -> bool:
    return isinstance(use.place.module.parent(use.place.node), ast.Assign)


def _fails(evidence: Evidence, use: Use) -> Cond:
    if excuses.is_handled(use.place, "TypeError" if use.name in _PROTOCOL_ERRORS else "AttributeError"):
        return NEVER
    if unwrapping.is_meant_for_an_engine(evidence, use):
        return NEVER
    blocked = [(alt, layer) for alt, layer in use.blocked if not _may_be_written_first(evidence, use, layer)]
    if use.name in _PROTOCOL_ERRORS and any(_spares_containers(evidence, layer) for _, layer in blocked):
        return NEVER
    is_an_inner_wrappers = any(inner.wrapper.has(use.name) for _, layer in blocked for inner in layers(layer.inner))
    inside = (core for _, layer in blocked for core in cores(layer))
    if not is_an_inner_wrappers and all(_lacks_it_too(evidence, core, use.name) for core in inside):
        return NEVER
    return evidence.witness_wrapper(use.place, blocked)


def _spares_containers(evidence: Evidence, layer: Wrapped) -> bool:
    """Whether the wrap is only for what is no list or dict, so that code which indexes gets something else."""
    atoms = (evidence.logic.atoms[index] for index in evidence.logic.support(layer.born))
    return any(atom.label.endswith((" list", " dict", " tuple")) for atom in atoms)


def _writes(evidence: Evidence) -> dict[str, list[Use]]:
    found = defaultdict(list)
    for use in evidence.facts(Use):
        if use.access is Access.WRITE and evidence.logic.both(
            use.place.path, weights.where_wrapped(evidence, use.subject)
        ):
            found[use.name].append(use)
    return found


def _may_be_written_first(evidence: Evidence, use: Use, layer: Wrapped) -> bool:
    """Whether the name is written on this wrapper by code that we ran later, but that may run earlier."""
    episode, without = use.place.episode, evidence.logic.without
    return any(
        not episode.is_script
        or (write.place.episode is episode and use.place.loops and without(write.place.path, use.place.path))
        for write in evidence.once(_writes).get(use.name, ())
        if any(other.site == layer.site for other in layers(write.subject))
    )


def _is_written_elsewhere(evidence: Evidence, visits: Sequence[Use]) -> bool:
    """Whether a wrapper that has this name written on it may get to the same place."""
    node = visits[0].place.node
    episodes = {use.place.episode for use in evidence.facts(Use) if use.place.node is node}
    writes = evidence.once(_writes).get(visits[0].name, ())
    return any(write.place.episode in episodes or not write.place.episode.is_script for write in writes)


def _lacks_it_too(evidence: Evidence, model: object, name: str) -> bool:
    """Then the line fails without a wrapper too, or is meant for another kind of model."""
    if not (isinstance(model, Object) and model.cls and model.cls.is_fully_known) or model.cls.has(name):
        return False
    if any(base.endswith("Sequential") for base in model.cls.foreign_bases):
        return False
    stored = re.compile(rf"\.{name}\b[\w., ]*=[^=]|['\"]{name}['\"]")
    return not any(stored.search(evidence.codebase.project.text(path)) for path in evidence.codebase.containing(name))


def _describe(evidence: Evidence, visits: Sequence[Use], use: Use, worlds: Cond) -> Finding:
    reached = [pair for pair in use.blocked if evidence.logic.both(pair[0].when, use.place.path)]
    reached.sort(key=lambda pair: pair[1].wrapper.kind != "ddp")
    alt, layer = reached[0]
    wrapper = layer.cls.label if layer.cls else layer.wrapper.name
    lacks, error = _PROTOCOL_ERRORS.get(
        use.name, (f"has no `{use.name}`", f"AttributeError: '{{}}' object has no attribute '{use.name}'")
    )
    wraps = sorted({telling.wrap_step(layer) for _, layer in reached})
    if isinstance(alt.value, Wrapped) and alt.value is not layer:
        wraps.append(telling.step(alt.value.site, "compiled, which hides the wrapper from isinstance()"))
    return telling.finding(
        MANUAL,
        use.place.site,
        worlds,
        message=f"{quote(use.expression)} is a {wrapper} here, which {lacks}",
        symptom=error.format(wrapper),
        trace=[*wraps, *telling.trail_steps(alt.trail)],
        remedy=_remedy(evidence, visits),
    )


def _remedy(evidence: Evidence, visits: Sequence[Use]) -> Remedy:
    use = visits[0]
    if _is_written_elsewhere(evidence, visits):
        return None, (
            f"`{use.name}` is also written on a wrapper, so unwrapping this read alone could give a stale value. "
            "Send every read and write of it to the inner model."
        )
    if any(wrapping.owns(layer, use.name) for visit in visits for layer in layers(visit.subject)):
        return None, f"Another wrapper that gets here has a `{use.name}` of its own. Keep the value before the wrap."
    inside = [evidence.logic.both(layer.born, weights.where_wrapped(evidence, layer.inner)) for _, layer in use.blocked]
    if any(evidence.logic.both(twice, use.place.path) for twice in inside):
        return None, "The model is wrapped twice here. Wrap it once: DDP needs no DataParallel inside it."
    if edits := hoisting.hoist(evidence, visits):
        return editing.fix_of("safe", edits), "Move the statement above the wrap: the value is the same there."
    if obstacle := training.obstacle(evidence, visits):
        return None, obstacle
    if unwrapping.is_scripted(evidence, use.place.site):
        return None, "TorchScript may compile this, and cannot unwrap. Pass the inner model, or the value, in."
    unwrap = unwrapping.for_uses(evidence, visits)
    edits = unwrap.around(use.place.module, use.expression)
    return editing.fix_of("safe", edits), f"Use `{unwrap.of(use.expression)}`, which works with and without a wrapper."


def _with_their_weights(evidence: Evidence, group: list[tuple[list[Use], Finding]]) -> list[Finding]:
    """Let a function that could never save a wrapper's weights save them with keys that load."""
    crashes = [use for visits, finding in group if finding.fix for use in visits]
    takings = weights.never_saved(evidence, crashes) if all(finding.fix for _, finding in group) else []
    if not takings:
        return [finding for _, finding in group]
    edits = [edit for _, finding in group if finding.fix for edit in finding.fix.edits]
    for visits in takings:
        edits += unwrapping.for_uses(evidence, visits).around(visits[0].place.module, visits[0].expression)
    fix, more = editing.fix_of("safe", edits), " Its `state_dict()` is unwrapped too, so that the checkpoint loads."
    return [replace(finding, fix=fix, advice=finding.advice + more) for _, finding in group]
