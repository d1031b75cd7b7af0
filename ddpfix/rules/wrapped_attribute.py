"""An attribute, method, subscript, `len` or loop that the wrapper lacks."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ddpfix.findings import Finding, Manual
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Object, Wrapped, inner_models, wrappers_of
from ddpfix.flow.domain.worlds import NEVER, Cond
from ddpfix.flow.index.modules import Module
from ddpfix.flow.semantics.torch import wrapping
from ddpfix.flow.semantics.torch.uses import WRAPPER_ONLY
from ddpfix.query import diagnostics, exemptions, state_dicts
from ddpfix.query.diagnostics import quote
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, hoisting, unwrap_safety, unwrapping
from ddpfix.refactor.editing import Suggestion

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


def check(query: Query) -> Iterator[Finding]:
    reads = (use for use in query.facts(Use) if use.blocked and use.access in _READS and use.name not in WRAPPER_ONLY)
    found = [
        (visits, fault) for visits in by_node(reads) if (fault := first_fault(visits, lambda use: _fails(query, use)))
    ]
    findings = [_describe(query, visits, *fault) for visits, fault in found]
    trained = {
        _child(visits[0])
        for (visits, _), one in zip(found, findings, strict=True)
        if one.advice == unwrap_safety.SKIPS_AVERAGING
    }
    by_function = defaultdict(list)
    for (visits, _), finding in zip(found, findings, strict=True):
        if finding.fix and visits[0].access is Access.READ and _child(visits[0]) in trained and _is_kept(visits[0]):
            finding = replace(finding, fix=None, advice=_TRAINED_ELSEWHERE)
        by_function[visits[0].point.module.scope_of(visits[0].point.node)].append((visits, finding))
    for group in by_function.values():
        yield from _with_their_weights(query, group)


def _child(use: Use) -> tuple[Module, str]:
    return use.point.module, ast.unparse(use.point.node)


def _is_kept(use: Use) -> bool:
    return isinstance(use.point.module.parent(use.point.node), ast.Assign)


def _fails(query: Query, use: Use) -> Cond:
    if exemptions.is_handled(use.point, "TypeError" if use.name in _PROTOCOL_ERRORS else "AttributeError"):
        return NEVER
    if unwrapping.is_meant_for_an_engine(query, use):
        return NEVER
    blocked = [(case, wrapper) for case, wrapper in use.blocked if not _may_be_written_first(query, use, wrapper)]
    if use.name in _PROTOCOL_ERRORS and any(_spares_containers(query, wrapper) for _, wrapper in blocked):
        return NEVER
    is_an_inner_wrappers = any(
        inner.spec.has(use.name) for _, wrapper in blocked for inner in wrappers_of(wrapper.inner)
    )
    inside = (bare for _, wrapper in blocked for bare in inner_models(wrapper))
    if not is_an_inner_wrappers and all(_lacks_it_too(query, bare, use.name) for bare in inside):
        return NEVER
    return query.wrapper_worlds(use.point, blocked)


def _spares_containers(query: Query, wrapper: Wrapped) -> bool:
    """Whether the wrap is only for what is no list or dict, so that code which indexes gets something else."""
    atoms = (query.logic.atoms[index] for index in query.logic.support(wrapper.created_under))
    return any(atom.question in (("is a", "list"), ("is a", "dict"), ("is a", "tuple")) for atom in atoms)


def _writes(query: Query) -> dict[str, list[Use]]:
    found = defaultdict(list)
    for use in query.facts(Use):
        if use.access is Access.WRITE and query.logic.both(
            use.point.path, state_dicts.where_wrapped(query, use.subject)
        ):
            found[use.name].append(use)
    return found


def _may_be_written_first(query: Query, use: Use, wrapper: Wrapped) -> bool:
    """Whether the name is written on this wrapper by code that we ran later, but that may run earlier."""
    trace, without = use.point.trace, query.logic.without
    return any(
        not trace.is_script
        or (write.point.trace is trace and use.point.loops and without(write.point.path, use.point.path))
        for write in query.once(_writes).get(use.name, ())
        if any(other.site == wrapper.site for other in wrappers_of(write.subject))
    )


def _is_written_elsewhere(query: Query, visits: Sequence[Use]) -> bool:
    """Whether a wrapper that has this name written on it may get to the same place."""
    node = visits[0].point.node
    traces = {use.point.trace for use in query.facts(Use) if use.point.node is node}
    writes = query.once(_writes).get(visits[0].name, ())
    return any(write.point.trace in traces or not write.point.trace.is_script for write in writes)


def _lacks_it_too(query: Query, model: object, name: str) -> bool:
    """Then the line fails without a wrapper too, or is meant for another kind of model."""
    if not (isinstance(model, Object) and model.cls and model.cls.is_fully_known) or model.cls.has(name):
        return False
    if any(base.endswith("Sequential") for base in model.cls.foreign_bases):
        return False
    stored = re.compile(rf"\.{name}\b[\w., ]*=[^=]|['\"]{name}['\"]")
    return not any(stored.search(query.codebase.project.text(path)) for path in query.codebase.containing(name))


def _describe(query: Query, visits: Sequence[Use], use: Use, worlds: Cond) -> Finding:
    reached = [pair for pair in use.blocked if query.logic.both(pair[0].when, use.point.path)]
    reached.sort(key=lambda pair: not pair[1].spec.syncs_gradients)
    case, wrapper = reached[0]
    name = wrapper.cls.label if wrapper.cls else wrapper.spec.name
    lacks, error = _PROTOCOL_ERRORS.get(
        use.name, (f"has no `{use.name}`", f"AttributeError: '{{}}' object has no attribute '{use.name}'")
    )
    wraps = sorted({diagnostics.wrap_step(wrapper) for _, wrapper in reached})
    if isinstance(case.value, Wrapped) and case.value is not wrapper:
        wraps.append(diagnostics.step(case.value.site, "compiled, which hides the wrapper from isinstance()"))
    return diagnostics.finding(
        MANUAL,
        use.point.site,
        worlds,
        message=f"{quote(use.expression)} is a {name} here, which {lacks}",
        symptom=error.format(name),
        trace=[*wraps, *diagnostics.provenance_steps(case.provenance)],
        suggestion=_suggest(query, visits),
    )


def _suggest(query: Query, visits: Sequence[Use]) -> Suggestion:
    use = visits[0]
    if _is_written_elsewhere(query, visits):
        return None, (
            f"`{use.name}` is also written on a wrapper, so unwrapping this read alone could give a stale value. "
            "Send every read and write of it to the inner model."
        )
    if any(wrapping.owns(wrapper, use.name) for visit in visits for wrapper in wrappers_of(visit.subject)):
        return None, f"Another wrapper that gets here has a `{use.name}` of its own. Keep the value before the wrap."
    inside = [
        query.logic.both(wrapper.created_under, state_dicts.where_wrapped(query, wrapper.inner))
        for _, wrapper in use.blocked
    ]
    if any(query.logic.both(twice, use.point.path) for twice in inside):
        return None, "The model is wrapped twice here. Wrap it once: DDP needs no DataParallel inside it."
    if edits := hoisting.hoist(query, visits):
        return editing.fix_of("safe", edits), "Move the statement above the wrap: the value is the same there."
    if obstacle := unwrap_safety.obstacle(query, visits):
        return None, obstacle
    if unwrapping.is_scripted(query, use.point.site):
        return None, "TorchScript may compile this, and cannot unwrap. Pass the inner model, or the value, in."
    unwrap = unwrapping.for_uses(query, visits)
    edits = unwrap.around(use.point.module, use.expression)
    return editing.fix_of("safe", edits), f"Use `{unwrap.of(use.expression)}`, which works with and without a wrapper."


def _with_their_weights(query: Query, group: list[tuple[list[Use], Finding]]) -> list[Finding]:
    """Let a function that could never save a wrapper's weights save them with keys that load."""
    crashes = [use for visits, finding in group if finding.fix for use in visits]
    takings = state_dicts.never_saved(query, crashes) if all(finding.fix for _, finding in group) else []
    if not takings:
        return [finding for _, finding in group]
    edits = [edit for _, finding in group if finding.fix for edit in finding.fix.edits]
    for visits in takings:
        edits += unwrapping.for_uses(query, visits).around(visits[0].point.module, visits[0].expression)
    fix, more = editing.fix_of("safe", edits), " Its `state_dict()` is unwrapped too, so that the checkpoint loads."
    return [replace(finding, fix=fix, advice=finding.advice + more) for _, finding in group]
