"""Run the flow analysis over a project, and the rules over what it saw."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from ddpfix import rules as all_rules
from ddpfix.findings import Finding
from ddpfix.flow.roots import explore
from ddpfix.project import Project
from ddpfix.project.nesting import recursion_limit
from ddpfix.rules.support.evidence import Evidence

_STACK_DEPTH = 8_000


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
    with recursion_limit(_STACK_DEPTH):
        flow = explore(project, progress)
        evidence = Evidence(flow)
        chosen = [all_rules.load(name) for name in all_rules.NAMES if name in rules]
        findings = [finding for rule in chosen for finding in rule.check(evidence)]
    findings.sort(key=lambda finding: (finding.path, finding.span, finding.rule))
    return Analysis(findings, list(flow.run.limits), flow.failures)
