"""Run the flow analysis over a project, and the rules over what it saw."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ddpfix import rules as all_rules
from ddpfix.findings import Finding
from ddpfix.flow import budgets, stack
from ddpfix.flow.conditions import OutOfBudget
from ddpfix.flow.roots import Flow, explore
from ddpfix.project import Project
from ddpfix.rules.support.evidence import Evidence


@dataclass(frozen=True)
class Analysis:
    findings: list[Finding]
    """Of the whole project, in the order of their paths and places."""
    limits: list[str]
    """The budgets that ran out."""
    failures: dict[Path, str]
    """The files on which the analysis itself failed, with the cause."""


def analyse(project: Project, rules: Collection[str], progress: Callable[[int, int], None] | None = None) -> Analysis:
    """Find the faults that the named rules know. `progress` hears how many files are done, and of how many."""
    return stack.with_room(lambda: _analyse(project, rules, progress))


def _analyse(project: Project, rules: Collection[str], progress: Callable[[int, int], None] | None) -> Analysis:
    flow = explore(project, progress)
    evidence = Evidence(flow)
    findings = [finding for name in all_rules.NAMES if name in rules for finding in _check(name, flow, evidence)]
    findings.sort(key=lambda finding: (finding.path, finding.span, finding.rule))
    return Analysis(findings, list(flow.run.limits), flow.failures)


def _check(rule: str, flow: Flow, evidence: Evidence) -> Iterator[Finding]:
    """One rule's findings. If it fails, the others still run."""
    budgets.renew(flow.run)
    try:
        yield from all_rules.load(rule).check(evidence)
    except OutOfBudget as error:
        flow.run.limits[f"{rule} was cut short, as {error}"] = None
    except Exception as error:
        if evidence.latest is None:
            raise
        flow.note_failure(evidence.latest.module.path, error)
