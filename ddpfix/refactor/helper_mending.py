"""Mending a helper or a property that misses a wrapper where it is defined, rather than at each of its calls."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codemods.edits import HOLE
from ddpfix.findings import FileEdit, Step
from ddpfix.flow.domain.facts import Forward, Use
from ddpfix.flow.domain.values import Case
from ddpfix.flow.index.modules import Location, Site
from ddpfix.flow.index.syntax import chain_of, last_name
from ddpfix.query import definitions, diagnostics
from ddpfix.query.results import Query
from ddpfix.refactor import editing, helpers, new_helpers, unwrapping
from ddpfix.refactor.unwrap_safety import Harmful
from ddpfix.refactor.unwrapping import Shape, Shell

_TORCHS = [(Shell((name,), is_parallel=True, is_torchs=True),) for name in new_helpers.TORCHS]


class Mend(NamedTuple):
    """The finding at `place` comes of a helper that let a wrapper through, and these edits would mend the helper."""

    place: Location
    cause: Step
    edits: tuple[FileEdit, ...]
    calls: frozenset[Location]
    """All those of the helper."""
    raising: frozenset[Location]
    """Those whose result is used by the failing place alone."""
    does_harm: bool


class TrainedThrough(NamedTuple):
    """What this call gives is a wrapper that is trained through, and must stay one."""

    call: Location


def trained_calls(query: Query) -> set[TrainedThrough]:
    cases = (forward.case for forward in query.facts(Forward) if forward.through_wrapper and forward.point.grad)
    return {TrainedThrough(site.location) for case in cases for site in _passed(case)}


def _passed(case: Case) -> list[Site]:
    """The calls and properties that handed a value on, the last first."""
    sites = [stop.site for stop in case.provenance.stops()] if case.provenance else []
    return [site for site in reversed(sites) if isinstance(site.node, ast.Call | ast.Attribute)]


def mends(query: Query, visits: Sequence[Use], cases: Sequence[Case], harm: Harmful | None = None) -> Iterator[Mend]:
    """The mend of the helper that all these cases of a subject went through, if there is one."""
    found = [next(filter(None, (_helper_at(query, site) for site in _passed(case))), None) for case in cases]
    if not found or not found[0] or any(one != found[0] for one in found):
        return
    helper, branch, subject = found[0]
    assert isinstance(helper.node, ast.FunctionDef)
    shapes = {shape for case in cases for shape in unwrapping.shapes_of(query, case.value)}
    if edits := _widened(query, helper, branch, subject, shapes):
        name, use = helper.node.name, visits[0]
        is_property = any(last_name(decorator) == "property" for decorator in helper.node.decorator_list)
        reads = (site for site in query.program.find(name) if isinstance(site.node, ast.Attribute))
        calls = list(reads) if is_property else query.program.calls_of(helper)
        # Where only `torch.compile` is in its way, the helper already hands out the inner model in the other runs.
        is_new = any(shape and shape[0].is_parallel for shape in shapes)
        does_harm = harm is not None and not harm.is_guess and (is_new or harm.backward is not None)
        if not any(map(editing.call_around, calls)):
            yield Mend(
                use.point.site.location,
                diagnostics.step(helper, f"{name}() hands this wrapper back, and does not unwrap it"),
                tuple(edits),
                frozenset(call.location for call in calls),
                frozenset({Site(use.point.module, use.expression).location}),
                does_harm,
            )


def _helper_at(query: Query, site: Site) -> tuple[Site, ast.expr, ast.expr] | None:
    """The unwrapping function that is called here, with the test that leads to its `.module`, and what it tests."""
    callee = site.node.func if isinstance(site.node, ast.Call) else site.node
    meant = definitions.resolve(query, Site(site.module, callee))
    if not meant and isinstance(callee, ast.Attribute):
        meant = list(query.program.definitions_of(callee.attr))
    if isinstance(meant, str) or len(meant) != 1 or not isinstance(meant[0].node, ast.FunctionDef):
        return None
    module, function = helper = meant[0]
    for read in (node for node in module.find("module", function) if isinstance(node, ast.Attribute)):
        branches = (above for above in module.ancestors(read) if isinstance(above, ast.If | ast.IfExp | ast.While))
        peels = (helpers.result_of(query.codebase, helper, chain_of(read.value), shape) == () for shape in _TORCHS)
        if (branch := next(branches, None)) and chain_of(read.value) and any(peels):
            return helper, branch.test, read.value
    return None


def _widened(query: Query, helper: Site, test: ast.expr, subject: ast.expr, shapes: set[Shape]) -> list[FileEdit]:
    module, chain, spelt = helper.module, chain_of(subject), ast.unparse(subject)
    asked = (call for call in ast.walk(test) if isinstance(call, ast.Call) and call.args)
    calls = [call for call in asked if chain_of(call.args[0]) == chain]
    shapes = {shape for shape in shapes if helpers.unwrapped(shape) != shape}
    shells = {next(shell for shell in shape if shell.is_parallel) for shape in shapes}
    missed = [shell for shell in shells if helpers.result_of(query.codebase, helper, chain, (shell,)) != ()]
    if len(calls) != 1 or not all(shell.is_torchs for shell in missed):
        return []
    call, edits = calls[0], []
    if not all(shape[0].is_parallel for shape in shapes):
        edits += editing.rewrite(Site(module, call.args[0]), f'getattr({HOLE}, "_orig_mod", {spelt})', call.args[0])
    if missed and last_name(call) != "isinstance":
        return []
    if missed:
        names = sorted({new_helpers.TORCHS[shell.classes[-1]] for shell in missed})
        added = [new_helpers.torch_name(query.codebase, module, name) for name in names]
        old = call.args[1].elts if isinstance(call.args[1], ast.Tuple) else [call.args[1]]
        classes = ", ".join([*map(ast.unparse, old), *(name for name, _ in added)])
        edits += editing.rewrite(Site(module, call.args[1]), f"({classes})")
        edits += editing.edits_in(module, *(edit for _, imports in added for edit in imports))
    return edits
