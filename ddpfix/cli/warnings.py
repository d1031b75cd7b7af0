"""Where a run does less than the user seems to expect."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from ddpfix.findings import Finding
from ddpfix.fixing import CheckResult
from ddpfix.project import Project
from ddpfix.project.config import unknown_name
from ddpfix.project.suppression import Directive
from ddpfix.report.results import Location, relative
from ddpfix.rules import NAMES


def warnings_of(names: Sequence[str], check_results: Sequence[CheckResult], excluded_by: str) -> Iterator[str]:
    """`names` are the paths as they were typed."""
    for name in names:
        yield from _nothing_to_check(name, [check_result.project for check_result in check_results], excluded_by)
    if not all(check_result.rules for check_result in check_results):
        yield "every rule is left out, so only the syntax is checked"
    for check_result in check_results:
        yield from (f"{relative(path)}: {warning}" for path, warning in check_result.project.warnings())
        yield from _useless_comments(check_result)


def _nothing_to_check(name: str, projects: list[Project], excluded_by: str) -> Iterator[str]:
    target = Path(os.path.abspath(name))
    spellings = target, target.resolve()
    files = list(spellings)
    if target.is_dir():
        prefixes = tuple(os.path.join(spelling, "") for spelling in spellings)
        files = [path for project in projects for path in project.chosen if str(path).startswith(prefixes)]
    if not files:
        yield f"no Python files or notebooks in {name}"
    elif all(any(path in project.excluded for project in projects) for path in files):
        yield f"{name} is left out by {excluded_by}"


def _useless_comments(check_result: CheckResult) -> Iterator[str]:
    project, findings = check_result.project, defaultdict(list)
    for finding in check_result.analysis.findings:
        findings[finding.path].append(finding)
    for path in project.files if check_result.rules else ():
        if check_result.has_checked(path) and b"ddpfix:" in project.raw(path):
            for directive in project.suppressions(path).directives:
                if complaint := _complaint(directive, check_result, findings[path]):
                    yield f"{Location.of(project, path, directive.line)}: {complaint}"


def _complaint(directive: Directive, check_result: CheckResult, findings: list[Finding]) -> str | None:
    rule = directive.rule
    if rule is not None and rule not in NAMES:
        return unknown_name("rule", rule, NAMES, " in a comment")
    if directive.protects_file or not set(NAMES if rule is None else [rule]) <= set(check_result.rules):
        return None  # it has another job, or its rule did not run
    if any(directive.covers(finding.rule, finding.span.line) for finding in findings):
        return None
    comment = "ignore" + "-file" * directive.for_whole_file + (f"[{rule}]" if rule else "")
    return f"`# ddpfix: {comment}` silences nothing"
