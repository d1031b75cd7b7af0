"""Keys with `module.` meet a bare model, or bare keys meet a wrapper."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ddpfix.findings import FileEdit, Finding, Manual, Step
from ddpfix.flow.domain.facts import Loaded, Use
from ddpfix.flow.domain.values import (
    Case,
    Checkpoint,
    Container,
    Kind,
    Object,
    StateDict,
    Value,
    cases_of,
    inner_models,
    possible,
)
from ddpfix.flow.domain.worlds import NEVER, Cond
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import holds
from ddpfix.query import checkpoint_matching, diagnostics, exemptions, state_dicts
from ddpfix.query.checkpoint_matching import Source
from ddpfix.query.diagnostics import quote
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, unwrapping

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


def check(query: Query) -> Iterator[Finding]:
    judged = filter(_is_judged, query.facts(Loaded))
    loads = [_Match(load, sources) for load in judged if (sources := checkpoint_matching.sources_of(query, load))]
    reported: set[ast.AST] = set()
    for load, sources in loads:
        wrapped = query.logic.both(load.point.path, state_dicts.where_wrapped(query, load.model))
        prefixed = [_prefixed_worlds(query, source) for source in sources]
        if not wrapped and all(prefixed) and not _may_be_stripped(load):
            for source, worlds in zip(sources, prefixed, strict=True):
                if source.weights.site.node not in reported and not _is_mended_with_its_crash(query, source):
                    reported.add(source.weights.site.node)
                    yield _prefixed_save(query, source, worlds, load, loads)
        elif (
            wrapped
            and not any(checkpoint_matching.may_be_wrapped(query, one) for one in sources)
            and not _mentions(_ADDS, load)
        ):
            worlds = query.wrapper_worlds(load.point, state_dicts.wrapped_cases(load.model))
            if worlds and load.point.node not in reported and not _is_chosen_by_its_keys(load):
                reported.add(load.point.node)
                yield _wrapped_load(query, load, worlds, sources[0], loads)
    for visits in by_node(load for load in query.facts(Loaded) if load.point.node not in reported):
        if fault := first_fault(visits, lambda load: _strips_for_a_wrapper(query, load)):
            yield _stripped_load(query, visits, *fault)


def _stripped(load: Loaded) -> list[tuple[Case, Container]]:
    return [
        (case, case.value)
        for case in cases_of(load.source)
        if isinstance(case.value, Container) and case.value.stripped
    ]


def _strips_for_a_wrapper(query: Query, load: Loaded) -> Cond:
    """The worlds in which keys lose their prefix, and then meet a wrapper that expects it."""
    both = query.logic.both
    stripped = query.any_of(both(case.when, held.stripped) for case, held in _stripped(load))
    if not stripped or not _is_judged(load) or _mentions(_ADDS, load) or _mentions(_READS_OWN_KEYS, load):
        return NEVER
    return query.wrapper_worlds(
        replace(load.point, path=both(load.point.path, stripped)), state_dicts.wrapped_cases(load.model)
    )


def _stripped_load(query: Query, visits: Sequence[Loaded], load: Loaded, worlds: Cond) -> Finding:
    suggestion: editing.Suggestion = None, "Load the stripped keys into the inner model."
    is_always_bare = len(cases_of(load.source)) == 1 or _mentions(state_dicts.ASKS_FOR_PREFIX, load)
    if is_always_bare and all(map(_stripped, visits)):
        unwrap = unwrapping.choose(query, load.point.site, [visit.model for visit in visits])
        suggestion = editing.fix_of("unsafe", unwrap.around(load.point.module, load.expression)), _LOAD_INWARD
    strips = [diagnostics.step(held.site, "`module.` is cut off the keys") for _, held in _stripped(load) if held.site]
    return _bare_keys_finding(load, worlds, strips, suggestion)


def _bare_keys_finding(load: Loaded, worlds: Cond, origin: list[Step], suggestion: editing.Suggestion) -> Finding:
    return diagnostics.finding(
        MANUAL,
        load.point.site,
        worlds,
        message=f"{quote(load.expression)} is wrapped and expects keys with `module.`, but gets bare ones",
        symptom=_symptom(load),
        trace=[*origin, *_wrap_steps(load.model)],
        suggestion=suggestion,
    )


def _is_chosen_by_its_keys(load: Loaded) -> bool:
    """Whether it stands in the arm that is taken for prefixed keys."""
    module, node = load.point.site
    for above in module.ancestors(node):
        if isinstance(above, ast.If) and state_dicts.ASKS_FOR_PREFIX.search(test := ast.unparse(above.test)):
            return any(holds(line, node) for line in (above.orelse if "not " in test else above.body))
    return False


def _is_judged(load: Loaded) -> bool:
    found = list(inner_models(load.model))
    if exemptions.is_handled(load.point, "RuntimeError") or not found:
        return False
    return all(
        isinstance(bare, Object) and bare.kind is not Kind.OPAQUE_WRAPPER and checkpoint_matching.is_a_model(bare)
        for bare in found
    )


def _prefixed_worlds(query: Query, source: Source) -> Cond:
    both, wrapped = query.logic.both, state_dicts.wrapped_cases(source.weights.model)
    return query.wrapper_worlds(
        source.point, [(case._replace(when=both(case.when, source.when)), wrapper) for case, wrapper in wrapped]
    )


def _may_be_stripped(load: Loaded) -> bool:
    """Whether the loader deals with the prefix, and what it loads need not be the very dict that it read."""
    is_as_read = all(isinstance(source, StateDict | Checkpoint) for source in possible(load.source))
    return _mentions(state_dicts.ASKS_FOR_PREFIX if is_as_read and not load.point.tries else _STRIPS, load)


def _mentions(pattern: re.Pattern[str], load: Loaded) -> bool:
    """Whether the code that loads deals with the prefix itself."""
    sites = [Site(frame.module, node) for frame, node in list(load.point.stack())[:2]]
    sites += [source.site for source in possible(load.source) if isinstance(source, Checkpoint) and source.site]
    for module, node in sites:
        scope = module.scope_of(node)
        text = module.text if scope is module.tree else module.lines_of(scope)
        if pattern.search(re.sub(r"(hasattr|getattr)\([^()]*\)|#.*", "", text)):
            return True
    return False


def _is_mended_with_its_crash(query: Query, source: Source) -> bool:
    crashes = [use for use in source.point.trace.of(Use) if use.blocked]
    return any(visits[0].point.node is source.weights.site.node for visits in state_dicts.never_saved(query, crashes))


def _symptom(load: Loaded) -> str:
    if load.is_strict:
        return "RuntimeError: Error(s) in loading state_dict: Missing key(s), Unexpected key(s)"
    return "no weight is loaded, and `strict=False` keeps that quiet"


def _prefixed_save(query: Query, source: Source, worlds: Cond, load: Loaded, loads: Sequence[_Match]) -> Finding:
    site, model = source.weights.site, source.weights.model
    subject = vars(site.node).get("value") or site.node
    edits = _move_inward(query, site.node, loads)
    suggestion: editing.Suggestion = (
        editing.fix_of("unsafe", edits),
        (
            "Save and load through the inner model. New checkpoints get bare keys. Those already on disk keep "
            "`module.`: strip it with `torch.nn.modules.utils.consume_prefix_in_state_dict_if_present`."
            if source.is_file
            else "Take the weights from the inner model. They will then be loaded, where until now they were not."
        ),
    )
    if _names_prefixed_keys(query) or (source.is_file and _has_other_readers(query, loads)):
        suggestion = None, "Save through the inner model, and change the other loaders that expect `module.` with it."
    steps = [diagnostics.step(source.point.site, "saved here")] if source.is_file else []
    return diagnostics.finding(
        MANUAL,
        site,
        worlds,
        message=f"the keys of {quote(subject)} start with `module.`, and are loaded into a bare model",
        symptom=_symptom(load),
        trace=[*_wrap_steps(model), *steps, diagnostics.step(load.point.site, "loaded into a bare model")],
        suggestion=suggestion,
    )


def _move_inward(query: Query, save: ast.AST, loads: Sequence[_Match]) -> list[FileEdit]:
    """Unwrap a save with all that loads tie to it, so that none is left disagreeing."""
    moved, tied = {save}, list[_Match]()
    while fresh := [m for m in loads if m not in tied and any(one.weights.site.node in moved for one in m.sources)]:
        tied += fresh
        moved.update(one.weights.site.node for match in fresh for one in match.sources)
    places = [(load.point.site, load.expression, load.model) for load, _ in tied]
    taken = [source.weights for _, sources in tied for source in sources]
    places += [
        (one.site, vars(one.site.node)["value"], one.model) for one in taken if state_dicts.parallel_wrappers(one.model)
    ]
    return [
        edit
        for site, expression, model in places
        if state_dicts.parallel_wrappers(model)
        for edit in unwrapping.choose(query, site, [model]).around(site.module, expression)
    ]


def _has_other_readers(query: Query, loads: Sequence[_Match]) -> bool:
    """Loads into a wrapper that we could not tie to a saved file, and loaders that make keys of their own."""
    matched = {load.point.node for load, sources in loads if any(source.is_file for source in sources)}
    for load in query.facts(Loaded):
        made = [source for source in possible(load.source) if isinstance(source, Container) and not source.stripped]
        if load.point.node not in matched and (state_dicts.parallel_wrappers(load.model) or made):
            return True
    return query.once(state_dicts.cuts_prefix_blindly)


def _names_prefixed_keys(query: Query) -> bool:
    paths = {*query.codebase.containing('"module.'), *query.codebase.containing("'module.")}
    return any(_PREFIXED_KEY.search(query.codebase.project.text(path)) for path in paths)


def _wrapped_load(query: Query, load: Loaded, worlds: Cond, source: Source, loads: Sequence[_Match]) -> Finding:
    visits = [other for other in query.facts(Loaded) if other.point.node is load.point.node]
    gets_prefixed = any(
        checkpoint_matching.may_be_wrapped(query, one) for other, sources in loads if other in visits for one in sources
    )
    unwrap = unwrapping.choose(query, load.point.site, [visit.model for visit in visits])
    suggestion: editing.Suggestion = (
        editing.fix_of("unsafe", unwrap.around(load.point.module, load.expression)),
        _LOAD_INWARD,
    )
    if gets_prefixed:
        suggestion = None, "This line also loads prefixed keys. Save and load through the inner model everywhere."
    origin = diagnostics.step(source.weights.site, "the keys are taken from a bare model")
    return _bare_keys_finding(load, worlds, [origin], suggestion)


def _wrap_steps(model: Value) -> list[Step]:
    case = next(case for case in cases_of(model) if state_dicts.parallel_wrappers(case.value))
    return [
        diagnostics.wrap_step(state_dicts.parallel_wrappers(case.value)[0]),
        *diagnostics.provenance_steps(case.provenance),
    ]
