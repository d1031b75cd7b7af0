"""Joining what several roots found at one place. The order of the roots plays no part."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from codemods.edits import Rewrite
from ddpfix.findings import LAUNCHES, Finding, Fix
from ddpfix.flow.index.modules import Location

_DISAGREE = "Scripts that get here would need different fixes. "


class Veto(NamedTuple):
    """What one root knows against a finding that another may make at this place."""

    location: Location
    reason: str
    holds_back_fix: bool = False
    """The finding stands, with the reason as its advice. Otherwise it is silenced."""


def merge(results: Iterable[object]) -> Iterator[Finding]:
    """One finding for each place, with the launches of all. A fix is safe only if every root says so."""
    found: dict[Location, list[Finding]] = defaultdict(list)
    vetoes: dict[Location, list[Veto]] = defaultdict(list)
    for result in results:
        if isinstance(result, Finding):
            found[Location(result.path, result.span)].append(result)
        elif isinstance(result, Veto):
            vetoes[result.location].append(result)
    for location, findings in found.items():
        if all(veto.holds_back_fix for veto in vetoes[location]):
            merged = _join(sorted(set(findings), key=_preference))
            is_held_back = merged.fix and vetoes[location]
            yield replace(merged, fix=None, advice=min(vetoes[location]).reason) if is_held_back else merged


def _preference(finding: Finding) -> tuple[object, ...]:
    """By content, so that the names of the scripts decide nothing but which of two equal traces is shown."""
    edits = sorted(map(repr, finding.fix.edits)) if finding.fix else []
    return (
        -len(finding.launches),
        len(finding.options),
        finding.message,
        finding.advice,
        edits,
        len(finding.trace),
        repr(finding),
    )


def _join(findings: list[Finding]) -> Finding:
    launches = tuple(launch for launch in LAUNCHES if any(launch in finding.launches for finding in findings))
    first = replace(findings[0], launches=launches)
    if advised := next((finding for finding in findings if finding.fix is None), None):
        return replace(first, fix=None, advice=advised.advice)
    fixes = [(finding.fix, finding.advice) for finding in findings if finding.fix]
    widest, advice = max(
        fixes, key=lambda pair: (len(_rewrites(pair[0])), len(pair[0].edits), pair[0].safety == "unsafe")
    )
    if not all(_agree(fix, widest) for fix, _ in fixes):
        return replace(first, fix=None, advice=_DISAGREE + advice)
    unsafe = next((advice for fix, advice in fixes if fix.safety == "unsafe"), None)
    edits = tuple(dict.fromkeys(edit for fix in (widest, *(fix for fix, _ in fixes)) for edit in fix.edits))
    return replace(first, fix=Fix("unsafe" if unsafe else "safe", edits), advice=unsafe or advice)


def _rewrites(fix: Fix) -> dict[object, object]:
    """By their targets, without what each root adds to a rewrite that is yet to be spelt."""
    return {(path, edit.target): (edit.template, edit.kept) for path, edit in fix.edits if isinstance(edit, Rewrite)}


def _agree(fix: Fix, widest: Fix) -> bool:
    """Whether two fixes are the same one, apart from the places that only one root gets to."""
    ours, theirs = _rewrites(fix), _rewrites(widest)
    shared = ours.keys() & theirs.keys()
    is_same_kind = (bool(shared) or not ours) and all(ours[target] == theirs[target] for target in shared)
    return is_same_kind and all(edit in widest.edits for edit in fix.edits if not isinstance(edit.edit, Rewrite))
