"""What can only be decided once the findings of all roots and rules are known."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codemods.edits import Insert, Rewrite
from ddpfix.findings import FileEdit, Finding, Safety, Step
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Location
from ddpfix.query import diagnostics
from ddpfix.refactor import editing, spelling
from ddpfix.refactor.helper_mending import Mend, TrainedThrough
from ddpfix.refactor.via_forward import NewForward

_CRASHES = ("assumed-wrapper", "wrapped-attribute")


def plan(codebase: Codebase, findings: Sequence[Finding], by_root: Sequence[Sequence[object]]) -> list[Finding]:
    """Settle the fixes. `by_root` is all that the rules' checks yielded."""
    project, records = codebase.project, [record for outputs in by_root for record in outputs]
    roots: dict[Location, set[int]] = defaultdict(set)
    for index, outputs in enumerate(by_root):
        for found in (one for one in outputs if isinstance(one, Finding)):
            roots[_place(found)].add(index)
    is_reported = {
        one: project.covers(one.path) and not project.suppressions(one.path).covers(one.rule, one.span.line)
        for one in findings
    }
    reported = _mend_helpers(codebase, [one for one in findings if is_reported[one]], records)
    reported = list(_with_one_forward(reported))
    quiet = [finding for finding in reported if finding.effect == "silent"]
    reported = [_with_quiet_faults(finding, quiet, roots) for finding in reported]
    # No helper is placed for a fix that will not be offered.
    others = [replace(one, fix=None) for one in findings if not is_reported[one]]
    return spelling.spell(codebase, [*reported, *others], records)


def _place(finding: Finding) -> Location:
    return Location(finding.path, finding.span)


def _mend_helpers(codebase: Codebase, findings: list[Finding], records: Sequence[object]) -> list[Finding]:
    """One cause, one fix: a helper that misses a wrapper is mended, unless that would do harm somewhere."""
    by_place = {_place(finding): finding for finding in findings}
    trained = {record.call for record in records if isinstance(record, TrainedThrough)}
    by_cause: dict[Step, set[Mend]] = defaultdict(set)
    for record in records:
        if isinstance(record, Mend):
            by_cause[record.cause].add(record)
    changed: dict[Finding, Finding] = {}
    for cause, mends in sorted(by_cause.items()):
        group = [by_place[place] for place in sorted({mend.place for mend in mends}) if place in by_place]
        edits = sorted({edit for mend in mends for edit in mend.edits}, key=repr)
        targets = [edit.target for _, edit in edits if isinstance(edit, Rewrite)]
        calls = {call for mend in mends for call in mend.calls}
        is_ruled_out = any(mend.does_harm for mend in mends) or calls & trained or len(set(targets)) < len(targets)
        if is_ruled_out or codebase.project.why_not_editable(cause.path):
            changed |= {finding: replace(finding, cause=cause) for finding in group}
            continue
        others = calls.difference(*(mend.raising for mend in mends))
        is_safe = not others and all(finding.fix and finding.fix.safety == "safe" for finding in group)
        advice = f"Mend the helper at {cause.path.name}:{cause.line}, so that it unwraps this wrapper too."
        if not is_safe:
            advice += " Its other calls will then give the inner model as well: check what they train and save."
        fix = editing.fix_of("safe" if is_safe else "unsafe", edits)
        changed |= {finding: replace(finding, cause=cause, fix=fix, advice=advice) for finding in group}
    return [changed.get(finding, finding) for finding in findings]


def _with_one_forward(findings: list[Finding]) -> Iterator[Finding]:
    """Two scripts may train one class through different methods, and only one can be its forward."""

    def forwards(finding: Finding) -> list[tuple[Location, Insert]]:
        edits = finding.fix.edits if finding.fix else ()
        return [(Location(path, edit.before), edit) for path, edit in edits if isinstance(edit, NewForward)]

    added = {pair for finding in findings for pair in forwards(finding)}
    for finding in findings:
        if any(place == other and edit != rival for place, edit in forwards(finding) for other, rival in added):
            advice = "The class is trained through several methods. Give it a forward() that picks one, and call that."
            finding = replace(finding, fix=None, advice=advice)
        yield finding


def _with_quiet_faults(crash: Finding, quiet: list[Finding], roots: dict[Location, set[int]]) -> Finding:
    """A crash is never traded for silence: it is lifted only with the quiet faults of the same wrapper."""
    if crash.fix is None or crash.rule not in _CRASHES or crash.effect == "silent":
        return crash
    wraps = diagnostics.wraps_in(crash)
    edits: list[FileEdit] = list(crash.fix.edits)
    safety: Safety = crash.fix.safety
    advice = crash.advice
    for other in quiet:
        if roots[_place(other)] and roots[_place(other)].isdisjoint(roots[_place(crash)]):
            continue  # another program's
        if wraps & diagnostics.wraps_in(other) and set(other.launches) & set(crash.launches) and other.fix != crash.fix:
            fault = f"the {other.rule} fault at {other.path.name}:{other.span.line}, which raises no error"
            if other.fix is None and other.rule == "wrapped-probe":  # the model may well give the same answer
                safety, advice = "unsafe", f"{crash.advice} The run will then go on to {fault}: check that too."
            elif other.fix is None:
                return replace(
                    crash, fix=None, advice=f"{advice} The run would then go on to {fault}: mend that first."
                )
            elif not set(other.fix.edits) <= set(edits):
                edits += other.fix.edits
                safety = "unsafe" if other.fix.safety == "unsafe" else safety
                advice = f"{crash.advice} The run would then go on to {fault}, so the two are mended together."
    return replace(crash, fix=editing.fix_of(safety, edits), advice=advice)
