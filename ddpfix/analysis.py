"""Run the flow analysis over a project, and the rules over what it saw."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from ddpfix import rules as all_rules
from ddpfix.driver import stack
from ddpfix.driver.roots import Flow, explore
from ddpfix.findings import Finding
from ddpfix.flow.domain.bdd import OutOfBudget
from ddpfix.flow.index.program import Program
from ddpfix.flow.interp import call_policy
from ddpfix.project import Project
from ddpfix.query import merging
from ddpfix.query.results import Query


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
    queries = [Query(flow.state, trace, Program(flow.state.codebase, module)) for module, trace in flow.traces]
    findings: list[Finding] = []
    for name in (name for name in all_rules.NAMES if name in rules):
        results = [result for query in queries for result in _check(name, flow, query)]
        findings += getattr(all_rules.load(name), "merge", merging.merge)(results)
    findings.sort(key=lambda finding: (finding.path, finding.span, finding.rule))
    return Analysis(findings, list(flow.state.limits), flow.failures)


def _check(rule: str, flow: Flow, query: Query) -> Iterator[object]:
    """One rule's findings. If it fails, the others still run."""
    call_policy.renew(flow.state)
    try:
        yield from all_rules.load(rule).check(query)
    except OutOfBudget as error:
        flow.state.limits[f"{rule} was cut short, as {error}"] = None
    except Exception as error:
        if query.latest is None:
            raise
        flow.note_failure(query.latest.module.path, error)
