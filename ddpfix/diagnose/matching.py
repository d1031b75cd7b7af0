"""The findings that explain a failure."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from ddpfix.diagnose.errors import UNKNOWN_ERROR
from ddpfix.diagnose.failure import Collective, Failure, Job
from ddpfix.diagnose.places import SourceLine, files_named, locate
from ddpfix.findings import Finding
from ddpfix.project import Project

_OPERATIONS = ("reduce_scatter", "all_to_all", "reduce", "gather", "scatter", "broadcast", "barrier", "send", "recv")
"""Parts of the names of both torch's functions and NCCL's operations. The first that a name holds is its kind."""
_EXCEPTION = re.compile(r"\w+Error\b")
_MISSING_NAME = re.compile(r"(?:attribute|variable|name) '(\w+)'")


@dataclass(frozen=True)
class Diagnosis:
    job: Job
    place: SourceLine | None
    """The innermost frame that is in the project."""
    script: Path | None
    findings: list[Finding]
    is_certain: bool
    """Whether the log's frames lead to the findings. If not, only the kind of error does."""


def rules_for(failure: Failure, known: Sequence[str]) -> list[str]:
    """Those that can explain it."""
    errors = [each.error for each in failure.chain()]
    return [rule for rule in known if any(error is UNKNOWN_ERROR or rule in error.rules for error in errors)]


def diagnose_job(job: Job, project: Project, findings: Sequence[Finding]) -> Diagnosis:
    stacks = {each: _stack(each, project) for each in job.failure.chain()}
    place = next((stack[0] for stack in stacks.values() if stack), None)
    scripts = files_named(job.script or "", project)
    logged = {place.path for stack in stacks.values() for place in stack}
    script = max(scripts, key=lambda path: (path in logged, scripts[path], -len(path.parts)), default=None)
    for failure, stack in stacks.items():
        if found := _on_stack(failure, stack, [each for each in findings if _agrees(each, failure)], project):
            return Diagnosis(job, place, script, found, is_certain=True)

    failure, found = job.failure, []
    if failure.error.where == "anywhere" or (not failure.frames and failure.error.kind == "error"):
        logged |= {script} if script else set()
        candidates = [each for each in findings if _agrees(each, failure)]
        found = [each for each in candidates if not logged or not _is_of_another_script(each, logged, project)]
    return Diagnosis(job, place, script, _with_collectives(found, job.waiting), is_certain=False)


def _stack(failure: Failure, project: Project) -> list[SourceLine]:
    """Innermost first."""
    return [place for frame in reversed(failure.frames) if (place := locate(frame, project))]


def _agrees(finding: Finding, failure: Failure) -> bool:
    """Whether this error is what the finding foretells."""
    if failure.error is UNKNOWN_ERROR:
        foretold = _EXCEPTION.match(finding.symptom)
        if foretold is None or foretold[0] not in failure.message:
            return False
    elif finding.rule not in failure.error.rules:
        return False
    foretold, missing = _MISSING_NAME.search(finding.symptom), _MISSING_NAME.search(failure.message)
    return foretold is None or (missing is not None and foretold[1] == missing[1])


def _on_stack(failure: Failure, stack: list[SourceLine], findings: list[Finding], project: Project) -> list[Finding]:
    """Those at the innermost frame that has any."""
    for place in stack:
        lines = _statement_lines(place, project)
        found = [each for each in findings if each.path == place.path and each.span.line in lines]
        found = [each for each in found if each.span.line <= place.line <= each.span.end_line] or found
        if not found and failure.error.where != "line":
            found = [
                each for each in findings if any(step.path == place.path and step.line in lines for step in each.trace)
            ]
        if found:
            return found
    return []


def _statement_lines(place: SourceLine, project: Project) -> range:
    """Of a statement over several lines, Python's versions name different ones. Of a block, this is the header."""
    statements = (node for node in _nodes(place.path, project) if isinstance(node, ast.stmt))
    around = [node for node in statements if node.lineno <= place.line <= (node.end_lineno or 0)]
    if not around:
        return range(place.line, place.line + 1)
    node = around[-1]
    body = getattr(node, "body", None)
    return range(node.lineno, max(body[0].lineno, node.lineno + 1) if body else (node.end_lineno or 0) + 1)


def _is_of_another_script(finding: Finding, logged: Collection[Path], project: Project) -> bool:
    """Whether it needs a file that the job did not run, and that is neither in a package nor imported."""
    paths = {finding.path, *(step.path for step in finding.trace)}
    return paths.isdisjoint(logged) and any(
        path.with_name("__init__.py") not in project.files and not _is_imported(path, project) for path in paths
    )


def _is_imported(module: Path, project: Project) -> bool:
    names = (
        node.name if isinstance(node, ast.alias) else node.module or ""
        for path in project.files
        if module.stem.encode(errors="replace") in project.raw(path)
        for node in _nodes(path, project)
        if isinstance(node, ast.alias | ast.ImportFrom)
    )
    return any(name.rpartition(".")[2] == module.stem for name in names)


def _nodes(path: Path, project: Project) -> list[ast.AST]:
    tree = project.tree(path)
    return list(ast.walk(tree)) if tree else []


def _with_collectives(findings: list[Finding], waiting: Collection[Collective]) -> list[Finding]:
    """Those that name a collective in which a rank waits; failing that, those that name none."""
    logged = {_kind_of(each.operation) for each in waiting}
    if any(each.operation == "ALLREDUCE" and each.elements in (1, None) for each in waiting):
        logged.add("barrier")  # NCCL has none, so torch reduces one number
    if not logged - {None}:
        return findings
    named = {each: set(map(_kind_of, re.findall(r"`([^`]*)`", each.message))) - {None} for each in findings}
    return [each for each in findings if named[each] & logged] or [each for each in findings if not named[each]]


def _kind_of(name: str) -> str | None:
    letters = name.lower().replace("_", "")
    return next((kind for kind in _OPERATIONS if kind.replace("_", "") in letters), None)
