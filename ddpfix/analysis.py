"""Run the roots of a project, and merge what the rules found in them."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ddpfix import rules as all_rules
from ddpfix.driver.entry_points import RootResult
from ddpfix.driver.pool import Pool
from ddpfix.driver.schedule import Schedule
from ddpfix.findings import Finding
from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.index.codebase import Codebase
from ddpfix.project import Project
from ddpfix.query import merging
from ddpfix.refactor import planning


@dataclass(frozen=True)
class Analysis:
    findings: list[Finding]
    """In the order of their paths and places."""
    limits: list[str]
    """The budgets that ran out, and the calls that were skipped for that."""
    failures: dict[Path, str]
    """The files on which the analysis itself failed, with the cause."""


def analyse(
    project: Project,
    rules: Collection[str],
    progress: Callable[[int, int], None] | None = None,
    *,
    checks_syntax: bool = False,
    limits: Limits = Limits(),  # noqa: B008
) -> Analysis:
    """Find the faults that the named rules know. Files that are refused go into `project.errors`.

    `progress` hears how many tasks are done, and of how many. `checks_syntax` extends to the files that no root reads.
    """
    rules = [name for name in all_rules.NAMES if name in rules]
    with closing(Pool(project, rules, limits, progress)) as pool:
        results = list(Schedule(project, project.files, pool.run_all, limits).explore().values())
        parsed = frozenset().union(*(result.parsed for result in results))
        unread = [path for path in project.files if checks_syntax and project.covers(path) and path not in parsed]
        project.errors |= {path: cause for path, cause in zip(unread, pool.check_syntax(unread), strict=True) if cause}
    project.errors |= dict(pair for result in results for pair in result.refused)
    failures = dict(sorted(pair for result in results for pair in result.failures))
    return Analysis(_merge(project, results), _limits_hit(project, results), failures)


def _merge(project: Project, results: list[RootResult]) -> list[Finding]:
    by_rule: dict[str, list[object]] = defaultdict(list)
    for rule, outputs in (pair for result in results for pair in result.outputs):
        by_rule[rule] += outputs
    merges = {rule: getattr(all_rules.load(rule), "merge", merging.merge) for rule in by_rule}
    findings = [finding for rule, outputs in by_rule.items() for finding in merges[rule](outputs)]
    findings = planning.plan(Codebase(project), findings, [one for outputs in by_rule.values() for one in outputs])
    return sorted(findings, key=lambda finding: (finding.path, finding.span, finding.rule))


def _limits_hit(project: Project, results: list[RootResult]) -> list[str]:
    told = {(path, 0, what) for result in results for path, what in result.limits_hit}
    for skipped in {skipped for result in results for skipped in result.skipped_calls}:
        told.add((skipped.call.path, skipped.call.span.line, f"{skipped.callee}() was not followed: {skipped.reason}"))
    return [
        f"{os.path.relpath(path, project.root)}{f':{line}' * bool(line)}: {what}" for path, line, what in sorted(told)
    ]
