"""What a case asks of its program, and of ddpfix."""

from __future__ import annotations

import re
from dataclasses import dataclass

from rules.harness import tool
from rules.harness.cases import Case, Mark
from rules.harness.launcher import Launcher, Run

from ddpfix.findings import Finding

TRACED = ("wrapped-attribute", "assumed-wrapper", "unguarded-none")
SAFETY = {"fixed": "safe", "unsafe": "unsafe"}


@dataclass(frozen=True)
class Baseline:
    """What the program does without ddpfix, in each launch."""

    typed: dict[str, Run]
    right: dict[str, Run]


def prove(case: Case, launcher: Launcher) -> Baseline:
    """The case is true: its right form runs, and as typed it breaks in just the launches that it names."""
    typed = launcher.run(case.typed(), case.launches)
    right = launcher.run(case.right(), case.launches, right=True) if case.right() != case.typed() else typed
    for launch, run in right.items():
        assert any(run.printed), f"the right form fails or prints nothing in {launch}: {run}"
    broken = {launch: run for launch, run in typed.items() if run != right[launch]}
    assert list(broken) == case.words("breaks"), f"said to break in {case.words('breaks')}, but: {broken}"
    return Baseline(typed, right)


def judge_findings(case: Case) -> None:
    """There are findings on the marks and nowhere else, and they offer the fix that is due."""
    findings, marks = tool.check(case.typed()), case.marks()
    for finding in findings:
        assert any(_is_at(finding, mark) for mark in marks), f"false alarm: {_told(finding)}"
    if case.outcome == "clean":
        return

    named = [finding for finding in findings if finding.rule in case.words("rule")]
    missed = [mark for mark in marks if not any(_is_at(finding, mark) for finding in named)]
    enough = len(missed) < len(marks) if case.fields.get("marks") == "any" else not missed
    assert enough, f"missed: {missed}; found: {[_told(finding) for finding in findings]}"
    for finding in named:
        assert finding.advice, f"no advice: {_told(finding)}"
        assert finding.trace or finding.rule not in TRACED, f"no trace: {_told(finding)}"
        if "launches" not in case.fields:
            assert set(finding.launches) & set(case.words("breaks")), f"wrong launches: {_told(finding)}"
    if "says" in case.fields:
        words = "\n".join(f"{finding.message} {finding.symptom} {finding.advice}" for finding in named)
        assert re.search(case.fields["says"], words), f"it does not say /{case.fields['says']}/: {words}"
    if case.outcome == "advised":
        assert not any(finding.fix for finding in named), f"wrong fix: {[finding.advice for finding in named]}"
    if safety := SAFETY.get(case.outcome):
        offered = [finding.fix.safety for finding in named if finding.fix]
        assert safety in offered, f"not fixed: no {safety} fix in {[finding.advice for finding in named]}"


def judge_fix(case: Case, launcher: Launcher, baseline: Baseline) -> None:
    """The fixed program does what the right form does, and a second apply changes nothing."""
    typed, unsafe = case.typed(), case.outcome == "unsafe"
    fixed = tool.apply(typed)
    if case.outcome in ("clean", "unsafe"):
        assert fixed == typed, f"wrong fix: a plain apply changed a file:\n{_changed(typed, fixed)}"
    if unsafe:
        fixed = tool.apply(typed, unsafe=True)
    if fixed == typed:
        assert case.outcome in ("clean", "reported", "advised"), "not fixed"
        return

    text = _changed(typed, fixed)
    for launch, run in launcher.run(fixed, case.launches).items():
        as_before = case.outcome == "reported" and run == baseline.typed[launch]
        wanted = baseline.right[launch]
        assert run == wanted or as_before, f"wrong fix: in {launch}, {run} where {wanted} is right:\n{text}"
    if "shows" in case.fields:
        assert re.search(case.fields["shows"], text, re.DOTALL), f"the fix lacks /{case.fields['shows']}/:\n{text}"
    if "lacks" in case.fields:
        assert not re.search(case.fields["lacks"], text, re.DOTALL), f"wrong fix: /{case.fields['lacks']}/:\n{text}"
    if case.outcome != "reported":
        left = [_told(finding) for finding in tool.check(fixed)]
        assert not left, f"not fixed: {left}"
    assert tool.apply(fixed, unsafe=unsafe) == fixed, "a second apply changed a file"


def _is_at(finding: Finding, mark: Mark) -> bool:
    return tool.name_of(finding.path) == mark.file and finding.span.line in mark.lines


def _told(finding: Finding) -> str:
    return f"{finding.rule} at {tool.name_of(finding.path)}:{finding.span.line} {finding.launches}: {finding.message}"


def _changed(before: dict[str, str], after: dict[str, str]) -> str:
    return "\n".join(text for name, text in sorted(after.items()) if text != before.get(name))
