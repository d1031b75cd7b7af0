"""Putting a finding into words: the way from its cause to its place."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from pathlib import Path

from ddpfix import findings
from ddpfix.findings import Finding, Fix, Manual, Step
from ddpfix.flow.domain.facts import ProgramPoint
from ddpfix.flow.domain.objects import Wrapped
from ddpfix.flow.domain.values import Provenance
from ddpfix.flow.domain.worlds import Cond
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import span_of
from ddpfix.query.options import options_of
from ddpfix.query.results import launches_in

_WRAPPED = "wrapped in "
_LONGEST_QUOTE = 48
_MOST_STEPS = 8


def finding(
    manual: Manual,
    site: Site,
    worlds: Cond,
    *,
    message: str,
    symptom: str,
    trace: Iterable[Step],
    suggestion: tuple[Fix | None, str],
    effect: findings.Effect = "crash",
) -> Finding:
    fix, advice = suggestion
    steps = tuple(dict.fromkeys(trace))
    path, span = site.module.path, span_of(site.node)
    return Finding(
        manual.name,
        path,
        span,
        message,
        launches_in(worlds),
        symptom,
        steps,
        advice,
        fix,
        effect,
        tuple(sorted(options_of(worlds))),
    )


def quote(node: ast.AST) -> str:
    text = ast.unparse(node)
    return f"`{text}`" if len(text) <= _LONGEST_QUOTE else f"`{text[: _LONGEST_QUOTE - 3]}...`"


def step(site: Site, note: str) -> Step:
    return Step(site.module.path, site.line, note)


def wrap_step(wrapped: Wrapped, when: str = "") -> Step:
    name = wrapped.cls.label if wrapped.cls else wrapped.spec.name
    maker = wrapped.prepared_by.rpartition(".")[2]
    by = f" by {maker}{'' if maker[0].isupper() else '()'}" if maker else ""
    when = ", as this test shows" if wrapped.is_inferred else when
    return step(wrapped.site, f"{_WRAPPED}{name}{by}{when}")


def wraps_in(finding: Finding) -> set[tuple[Path, int]]:
    """The lines that made the wrappers which a finding is about."""
    return {(one.path, one.line) for one in finding.trace if one.note.startswith(_WRAPPED)}


def provenance_steps(provenance: Provenance | None) -> list[Step]:
    """The places that a value went through, without the helpers that it only passed through."""
    kept: list[Provenance] = []
    for stop in provenance.stops() if provenance else ():
        if kept and kept[-1].site == stop.site and stop.note.startswith("returned") and "passed" in kept[-1].note:
            kept.pop()
        else:
            kept.append(stop)
    return [step(stop.site, stop.note) for stop in kept[-_MOST_STEPS:]]


def call_steps(point: ProgramPoint, since: Site | None = None) -> list[Step]:
    """The calls that lead to a place, from the function that holds `since`, or else from the root."""
    steps = []
    for frame, _ in point.stack():
        if since and frame.module is since.module and since.module.scope_of(since.node) is frame.scope_node:
            break
        if frame.function and frame.caller and frame.call and not frame.is_guessed:
            steps.append(step(Site(frame.caller.module, frame.call), f"calls {frame.function.name}()"))
    return steps[:_MOST_STEPS][::-1]
