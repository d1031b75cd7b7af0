"""Keys with `module.` meet a bare model, or bare keys meet a wrapper."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ddpfix.findings import FileEdit, Finding, Manual, Step
from ddpfix.flow.conditions import NEVER, Cond
from ddpfix.flow.facts import Loaded, Use
from ddpfix.flow.modules import Site, holds
from ddpfix.flow.values import (
    Alt,
    Checkpoint,
    Container,
    Kind,
    Object,
    Value,
    Weights,
    alts_of,
    cores,
    possible,
)
from ddpfix.rules.support import editing, excuses, matching, telling, unwrapping, weights
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault
from ddpfix.rules.support.matching import Source
from ddpfix.rules.support.telling import quote

MANUAL = Manual(
    name="prefixed-keys",
    summary="Keys with `module.` meet a bare model, or bare keys meet a wrapper",
    fault="""\
A wrapper's `state_dict()` has `module.` before every key. Such keys do not load into a bare model, and bare keys do
not load into a wrapper. With `strict=False` nothing is loaded, and nothing says so.

Saves and loads are matched by their file names, the keys of the checkpoint and the model's class. A loader that
strips the prefix is right unless it loads into a wrapper, and so are a save and a load that both go through one.""",
    fix="""\
Unsafe. The save, and every load that goes with it, move to the inner model. Checkpoints already on disk keep the
keys that they have.""",
    wrong="""\
import torch

model = torch.nn.DataParallel(torch.nn.Linear(4, 2))
weights = model.state_dict()
print(torch.nn.Linear(4, 2).load_state_dict(weights, strict=False))
""",
    right="""\
import torch

model = torch.nn.DataParallel(torch.nn.Linear(4, 2))
weights = model.module.state_dict()
print(torch.nn.Linear(4, 2).load_state_dict(weights, strict=False))
""",
)

_STRIPS = re.compile(r"""['"]\^?(_orig_mod\.)?module\\?\.?['"]|\[7:\]|prefix\w*[(=]""")
_ADDS = re.compile(
    r"""['"]module\.['"] *\+|['"]module\.(\{|%)|(?<!replace)\(['"]module\.['"]?,|, *['"]module\.['"]\)"""
    r"|add_\w*prefix"
)
_READS_OWN_KEYS = re.compile(r"\.state_dict\(\)(?!,)|named_parameters\(")
_LOAD_INWARD = "Load into the inner model. The weights will then be loaded; checkpoints on disk stay as they are."
_PREFIXED_KEY = re.compile(r"""['"]module\.\w""")


class _Match(NamedTuple):
    load: Loaded
    sources: list[Source]


def check(evidence: Evidence) -> Iterator[Finding]:
    judged = filter(_is_judged, evidence.facts(Loaded))
    loads = [_Match(load, sources) for load in judged if (sources := matching.sources_of(evidence, load))]
    reported: set[ast.AST] = set()
    for load, sources in loads:
        wrapped = evidence.logic.both(load.place.path, weights.where_wrapped(evidence, load.model))
        prefixed = [_prefixed_worlds(evidence, source) for source in sources]
        if not wrapped and all(prefixed) and not _may_be_stripped(load):
            for source, worlds in zip(sources, prefixed, strict=True):
                if source.weights.site.node not in reported and not _is_mended_with_its_crash(evidence, source):
                    reported.add(source.weights.site.node)
                    yield _prefixed_save(evidence, source, worlds, load, loads)
        elif (
            wrapped
            and not any(matching.may_be_wrapped(evidence, one) for one in sources)
            and not _mentions(_ADDS, load)
        ):
            worlds = evidence.witness_wrapper(load.place, weights.wrapped_alts(load.model))
            if worlds and load.place.node not in reported and not _is_chosen_by_its_keys(load):
                reported.add(load.place.node)
                yield _wrapped_load(evidence, load, worlds, sources[0], loads)
    for visits in by_node(load for load in evidence.facts(Loaded) if load.place.node not in reported):
        if fault := first_fault(visits, lambda load: _strips_for_a_wrapper(evidence, load)):
            yield _stripped_load(evidence, visits, *fault)


def _stripped(load: Loaded) -> list[tuple[Alt, Container]]:
    return [(alt, alt.value) for alt in alts_of(load.source) if isinstance(alt.value, Container) and alt.value.stripped]


def _strips_for_a_wrapper(evidence: Evidence, load: Loaded) -> Cond:
    """The worlds in which keys lose their prefix, and then meet a wrapper that expects it."""
    both = evidence.logic.both
    stripped = evidence.any_of(both(alt.when, held.stripped) for alt, held in _stripped(load))
    if not stripped or not _is_judged(load) or _mentions(_ADDS, load) or _mentions(_READS_OWN_KEYS, load):
        return NEVER
    return evidence.witness_wrapper(
        replace(load.place, path=both(load.place.path, stripped)), weights.wrapped_alts(load.model)
    )


def _stripped_load(evidence: Evidence, visits: Sequence[Loaded], load: Loaded, worlds: Cond) -> Finding:
    remedy: editing.Remedy = None, "Load the stripped keys into the inner model."
    is_always_bare = len(alts_of(load.source)) == 1 or _mentions(weights.ASKS_FOR_PREFIX, load)
    if is_always_bare and all(map(_stripped, visits)):
        unwrap = unwrapping.choose(evidence, load.place.site, [visit.model for visit in visits])
        remedy = editing.fix_of("unsafe", unwrap.around(load.place.module, load.expression)), _LOAD_INWARD
    strips = [telling.step(held.site, "`module.` is cut off the keys") for _, held in _stripped(load) if held.site]
    return _bare_keys_finding(load, worlds, strips, remedy)


def _bare_keys_finding(load: Loaded, worlds: Cond, origin: list[Step], remedy: editing.Remedy) -> Finding:
    return telling.finding(
        MANUAL,
        load.place.site,
        worlds,
        message=f"{quote(load.expression)} is wrapped and expects keys with `module.`, but gets bare ones",
        symptom=_symptom(load),
        trace=[*origin, *_wrap_steps(load.model)],
        remedy=remedy,
    )


def _is_chosen_by_its_keys(load: Loaded) -> bool:
    """Whether it stands in the arm that is taken for prefixed keys."""
    module, node = load.place.site
    for above in module.ancestors(node):
        if isinstance(above, ast.If) and weights.ASKS_FOR_PREFIX.search(test := ast.unparse(above.test)):
            return any(holds(line, node) for line in (above.orelse if "not " in test else above.body))
    return False


def _is_judged(load: Loaded) -> bool:
    found = list(cores(load.model))
    if excuses.is_handled(load.place, "RuntimeError") or not found:
        return False
    return all(
        isinstance(core, Object) and core.kind is not Kind.LEFT_ALONE and matching.is_a_model(core) for core in found
    )


def _prefixed_worlds(evidence: Evidence, source: Source) -> Cond:
    both, wrapped = evidence.logic.both, weights.wrapped_alts(source.weights.model)
    return evidence.witness_wrapper(
        source.place, [(alt._replace(when=both(alt.when, source.when)), layer) for alt, layer in wrapped]
    )


def _may_be_stripped(load: Loaded) -> bool:
    """Whether the loader deals with the prefix, and what it loads need not be the very dict that it read."""
    is_as_read = all(isinstance(source, Weights | Checkpoint) for source in possible(load.source))
    return _mentions(weights.ASKS_FOR_PREFIX if is_as_read and not load.place.tries else _STRIPS, load)


def _mentions(pattern: re.Pattern[str], load: Loaded) -> bool:
    """Whether the code that loads deals with the prefix itself."""
    sites = [Site(frame.module, node) for frame, node in list(load.place.stack())[:2]]
    sites += [source.site for source in possible(load.source) if isinstance(source, Checkpoint) and source.site]
    for module, node in sites:
        scope = module.scope_of(node)
        text = module.text if scope is module.tree else module.lines_of(scope)
        if pattern.search(re.sub(r"(hasattr|getattr)\([^()]*\)|#.*", "", text)):
            return True
    return False


def _is_mended_with_its_crash(evidence: Evidence, source: Source) -> bool:
    crashes = [use for use in source.place.episode.of(Use) if use.blocked]
    return any(visits[0].place.node is source.weights.site.node for visits in weights.never_saved(evidence, crashes))


def _symptom(load: Loaded) -> str:
    if load.is_strict:
        return "RuntimeError: Error(s) in loading state_dict: Missing key(s), Unexpected key(s)"
    return "no weight is loaded, and `strict=False` keeps that quiet"


def _prefixed_save(evidence: Evidence, source: Source, worlds: Cond, load: Loaded, loads: Sequence[_Match]) -> Finding:
    site, model = source.weights.site, source.weights.model
    subject = vars(site.node).get("value") or site.node
    edits = _move_inward(evidence, site.node, loads)
    remedy: editing.Remedy = (
        editing.fix_of("unsafe", edits),
        (
            "Save and load through the inner model. New checkpoints get bare keys. Those already on disk keep "
            "`module.`: strip it with `torch.nn.modules.utils.consume_prefix_in_state_dict_if_present`."
            if source.is_file
            else "Take the weights from the inner model. They will then be loaded, where until now they were not."
        ),
    )
    if _names_prefixed_keys(evidence) or (source.is_file and _has_other_readers(evidence, loads)):
        remedy = None, "Save through the inner model, and change the other loaders that expect `module.` with it."
    steps = [telling.step(source.place.site, "saved here")] if source.is_file else []
    return telling.finding(
        MANUAL,
        site,
        worlds,
        message=f"the keys of {quote(subject)} start with `module.`, and are loaded into a bare model",
        symptom=_symptom(load),
        trace=[*_wrap_steps(model), *steps, telling.step(load.place.site, "loaded into a bare model")],
        remedy=remedy,
    )


def _move_inward(evidence: Evidence, save: ast.AST, loads: Sequence[_Match]) -> list[FileEdit]:
    """Unwrap a save with all that loads tie to it, so that none is left disagreeing."""
    moved, tied = {save}, list[_Match]()
    while fresh := [m for m in loads if m not in tied and any(one.weights.site.node in moved for one in m.sources)]:
        tied += fresh
        moved.update(one.weights.site.node for match in fresh for one in match.sources)
    places = [(load.place.site, load.expression, load.model) for load, _ in tied]
    taken = [source.weights for _, sources in tied for source in sources]
    places += [
        (one.site, vars(one.site.node)["value"], one.model) for one in taken if weights.parallel_layers(one.model)
    ]
    return [
        edit
        for site, expression, model in places
        if weights.parallel_layers(model)
        for edit in unwrapping.choose(evidence, site, [model]).around(site.module, expression)
    ]


def _has_other_readers(evidence: Evidence, loads: Sequence[_Match]) -> bool:
    """Loads into a wrapper that we could not tie to a saved file, and loaders that make keys of their own."""
    matched = {load.place.node for load, sources in loads if any(source.is_file for source in sources)}
    for load in evidence.facts(Loaded):
        made = [source for source in possible(load.source) if isinstance(source, Container) and not source.stripped]
        if load.place.node not in matched and (weights.parallel_layers(load.model) or made):
            return True
    return evidence.once(weights.cuts_prefix_blindly)


def _names_prefixed_keys(evidence: Evidence) -> bool:
    paths = {*evidence.codebase.containing('"module.'), *evidence.codebase.containing("'module.")}
    return any(_PREFIXED_KEY.search(evidence.codebase.project.text(path)) for path in paths)


def _wrapped_load(evidence: Evidence, load: Loaded, worlds: Cond, source: Source, loads: Sequence[_Match]) -> Finding:
    visits = [other for other in evidence.facts(Loaded) if other.place.node is load.place.node]
    gets_prefixed = any(
        matching.may_be_wrapped(evidence, one) for other, sources in loads if other in visits for one in sources
    )
    unwrap = unwrapping.choose(evidence, load.place.site, [visit.model for visit in visits])
    remedy: editing.Remedy = editing.fix_of("unsafe", unwrap.around(load.place.module, load.expression)), _LOAD_INWARD
    if gets_prefixed:
        remedy = None, "This line also loads prefixed keys. Save and load through the inner model everywhere."
    origin = telling.step(source.weights.site, "the keys are taken from a bare model")
    return _bare_keys_finding(load, worlds, [origin], remedy)


def _wrap_steps(model: Value) -> list[Step]:
    alt = next(alt for alt in alts_of(model) if weights.parallel_layers(alt.value))
    return [telling.wrap_step(weights.parallel_layers(alt.value)[0]), *telling.trail_steps(alt.trail)]
