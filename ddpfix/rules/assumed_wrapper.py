"""`.module`, `no_sync()` or `join()` on a model that is only sometimes wrapped."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from codemods.edits import HOLE
from ddpfix.findings import Finding, Manual
from ddpfix.flow import naming, wrapping
from ddpfix.flow.conditions import ALWAYS, DDP, NEVER, SINGLE, Atom, Cond, Sort
from ddpfix.flow.facts import Access, Use
from ddpfix.flow.modules import Site
from ddpfix.flow.uses import WRAPPER_ONLY
from ddpfix.flow.values import Alt, Object, Value, Wrapped, alts_of, cores, is_missing
from ddpfix.rules.support import editing, excuses, telling, unwrapping, weights
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault
from ddpfix.rules.support.telling import quote

MANUAL = Manual(
    name="assumed-wrapper",
    summary="`.module`, `no_sync()` or `join()` on a model that is only sometimes wrapped",
    fault="""\
Only a wrapper has `.module`, and only DDP has `no_sync()` and `join()`. Code that was written on several GPUs uses
them freely, and raises `AttributeError` in the launches that skip the wrap.""",
    fix="""\
Safe. `model.module` becomes `unwrap(model)`, and `no_sync()` and `join()` fall back to a null context.

There is no fix where the same line also gets FSDP, a DeepSpeed engine or an EMA, whose `.module` is something else.""",
    wrong="""\
import os
import torch

model = torch.nn.Linear(4, 2)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
print(list(model.module.state_dict()))
""",
    right="""\
import os
import torch

model = bare = torch.nn.Linear(4, 2)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
print(list(bare.state_dict()))
""",
)


def check(evidence: Evidence) -> Iterator[Finding]:
    uses = (
        use for use in evidence.facts(Use) if use.name in WRAPPER_ONLY and use.access in (Access.READ, Access.METHOD)
    )
    tested: set[ast.AST] = set()
    for visits in by_node(uses):
        place = visits[0].place
        wrappers = [layer for use in visits for layer in _wrappers(evidence, use)]
        fault = wrappers and first_fault(visits, lambda use: _fails(evidence, use))
        if fault and (statement := place.module.statement_of(place.node)) not in tested:
            if _is_a_test(place.site):
                tested.add(statement)
            yield _describe(evidence, visits, wrappers, *fault)


def _wrappers(evidence: Evidence, use: Use) -> list[Wrapped]:
    """Those that the model may be in; or else those that it gets further down, under the test that this is under."""
    if around := weights.parallel_layers(use.subject):
        return around
    place, logic = use.place, evidence.logic

    def shares_its_test(layer: Wrapped) -> bool:
        return layer.born != place.frame.born and not logic.without(place.path, layer.born)

    return [
        layer
        for core in cores(use.subject)
        if isinstance(core, Object) and (core.cls or core.site)
        for layer in core.wraps
        if layer.site.module is place.module and layer.site.line > place.site.line
        if (core.cls and core.cls.is_fully_known) or shares_its_test(layer)
    ]


def _lacking(evidence: Evidence, use: Use) -> list[Alt]:
    both = evidence.logic.both
    alts = [
        Alt(both(a.when, wrapping.lacks(evidence.run, a.value, use.name)), a.value, a.trail)
        for a in alts_of(use.subject)
    ]
    return [alt for alt in alts if both(alt.when, use.place.path)]


def _fails(evidence: Evidence, use: Use) -> Cond:
    if excuses.is_handled(use.place, "AttributeError", skipping_is_meant=use.name == "module"):
        return NEVER
    cause = evidence.any_of(alt.when for alt in _lacking(evidence, use))
    wraps = [layer.born for layer in _wrappers(evidence, use)]
    models, logic = set(cores(use.subject)), evidence.logic
    own_guards = {logic.atoms[i] for i in logic.support(use.place.path) - logic.support(use.place.frame.born)}

    def may_test_for_the_wrapper(atom: Atom) -> bool:
        asked = atom.subject
        is_about_the_model = isinstance(asked, Object) and (
            asked in models or asked.holder in models or bool(asked.marks)
        )
        return is_about_the_model or (
            atom in own_guards and ((atom.sort is Sort.DATA and not atom.subject) or not wraps)
        )

    worlds = evidence.witness(use.place, cause, origins=wraps, firm=ALWAYS & ~SINGLE, doubts=may_test_for_the_wrapper)
    on_the_cpu = {index for index in logic.support(cause) if naming.pieces(logic.atoms[index].label) & {"cpu", "cuda"}}
    worlds &= SINGLE | logic.worlds[logic.without(use.place.path, logic.for_some(logic.negate(cause), on_the_cpu))]
    if not use.place.episode.is_script and logic.support(cause):
        worlds &= ~DDP  # an object that is bare in DDP has, most likely, been set up in an order that we guessed wrong
    return worlds if worlds and not excuses.may_be_guarded_by_caller(evidence, use.place) else NEVER


def _describe(evidence: Evidence, visits: Sequence[Use], wrappers: list[Wrapped], use: Use, worlds: Cond) -> Finding:
    alt = _lacking(evidence, use)[0]
    model = alt.value
    cls = model.cls.label if isinstance(model, Object) and model.cls else "<model>"
    cls = model.label if isinstance(model, Wrapped) and not model.cls else cls
    apt = [layer for layer in wrappers if wrapping.owns(layer, use.name)] or wrappers
    what = "wrapped" if use.name == "module" else "in DistributedDataParallel"
    return telling.finding(
        MANUAL,
        use.place.site,
        worlds,
        message=f"{quote(use.expression)} is not always {what}, and then has no `{use.name}`",
        symptom=f"AttributeError: '{cls}' object has no attribute '{use.name}'",
        trace=[telling.wrap_step(apt[0], ", but not in every launch"), *telling.trail_steps(alt.trail)],
        remedy=_unwrap(evidence, visits) if use.name == "module" else _null_context(use),
    )


def _is_a_test(site: Site) -> bool:
    """As in `if getattr(model, "module"):`, where the default was forgotten."""
    return isinstance(site.node, ast.Call) and vars(site.module.parent(site.node)).get("test") is site.node


def _unwrap(evidence: Evidence, visits: Sequence[Use]) -> Remedy:
    use, both = visits[0], evidence.logic.both
    if _is_a_test(use.place.site):
        edits = editing.rewrite(use.place.site, f'getattr({HOLE}, "module", None)', use.expression)
        return editing.fix_of("safe", edits), "Give `getattr` a default."
    met = [alt.value for visit in visits for alt in alts_of(visit.subject) if both(alt.when, visit.place.path)]
    is_prepared = any(
        layer.prepared_by.startswith("accelerate") for one in met for layer in weights.parallel_layers(one)
    )
    if is_prepared and evidence.once(unwrapping.uses_other_backends):
        return None, (
            "The project also uses FSDP, DeepSpeed or dynamo through accelerate, whose `.module` is something else. "
            "Decide what each needs here; `accelerator.unwrap_model()` takes all of them off."
        )
    if not all(_is_understood(evidence, one) for one in met):
        return None, "This line also gets something else with a `.module`, which unwrapping would miss. Test the type."
    if unwrapping.is_scripted(evidence, use.place.site):
        return None, "TorchScript may compile this, and cannot unwrap. Pass the inner model in."
    if _has_unseen_callers(evidence, visits) and editing.is_plain_reference(use.expression):
        edits = editing.rewrite(
            use.place.site, f'getattr({HOLE}, "module", {ast.unparse(use.expression)})', use.expression
        )
        return editing.fix_of("safe", edits), "Fall back to the model itself where it has no `.module`."
    unwrap = unwrapping.for_uses(evidence, visits)
    edits = unwrap.around(use.place.module, use.expression, replacing=use.place.node)
    return editing.fix_of("safe", edits), f"Use `{unwrap.of(use.expression)}`, which works with and without a wrapper."


def _is_understood(evidence: Evidence, value: Value) -> bool:
    return isinstance(value, Wrapped) or is_missing(value) or wrapping.lacks(evidence.run, value, "module") != NEVER


def _has_unseen_callers(evidence: Evidence, visits: Sequence[Use]) -> bool:
    """They could pass an EMA or FSDP, for which unwrapping is not the same as `.module`."""
    use = visits[0]
    function = use.place.frame.function
    if not (function and isinstance(use.expression, ast.Name)):
        return False
    if all(parameter.arg != use.expression.id for parameter in function.node.args.args):
        return False
    seen = {visit.place.frame.call for visit in visits}
    return any(
        call not in seen and module.path not in evidence.run.explored
        for module, call in excuses.calls_of(evidence, function)
    )


def _null_context(use: Use) -> Remedy:
    site, subject = use.place.site, use.expression
    null, imports = editing.imported(site.module, "contextlib", "nullcontext")
    call = editing.call_around(site)
    if call is None:
        edits = editing.rewrite(site, f'getattr({HOLE}, "{use.name}", {null})', subject)
    elif editing.is_plain_reference(subject):
        template = f'{HOLE} if hasattr({ast.unparse(subject)}, "{use.name}") else {null}()'
        edits = editing.rewrite(Site(site.module, call), template, call)
    else:
        return None, f"Use `contextlib.nullcontext()` where the model has no `{use.name}`."
    return editing.fix_of(
        "safe", edits + imports
    ), "Fall back to a null context: one process has nothing to keep in step."
