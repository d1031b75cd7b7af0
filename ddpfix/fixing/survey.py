"""An analysis, narrowed to what the user asked about."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ddpfix.analysis import Analysis, analyse
from ddpfix.findings import Finding
from ddpfix.project import Project
from ddpfix.project.syntax_check import SyntaxCheck

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Survey:
    project: Project
    rules: Collection[str]
    analysis: Analysis
    launches: Collection[str]

    @classmethod
    def take(cls, project: Project, rules: Collection[str], progress: Progress | None = None) -> Survey:
        """Analyse a project, and check the syntax of the files that the analysis had no need of."""
        with SyntaxCheck(project) as syntax_check:
            analysis = analyse(project, rules, progress)
            syntax_check.finish(progress)
        return cls(project, rules, analysis, project.config.launches)

    def of(self, edited: Project, progress: Progress | None = None) -> Survey:
        """The same survey, of the project after some edits."""
        return replace(self, project=edited, analysis=analyse(edited, self.rules, progress))

    @cached_property
    def findings(self) -> list[Finding]:
        """Those to report, each with its fix only if that may be made."""
        return [
            self._within_bounds(finding)
            for finding in self.analysis.findings
            if self.project.covers(finding.path)
            and any(launch in self.launches for launch in finding.launches)
            and not self.project.suppressions(finding.path).covers(finding.rule, finding.span.line)
        ]

    @property
    def errors(self) -> dict[Path, str]:
        project = self.project
        listed = set(project.files)
        refused = {path: cause for path, cause in project.errors.items() if project.covers(path) or path not in listed}
        # A failure outside the paths that were asked for can still hide a finding inside them.
        return {path: cause for path, cause in self.analysis.failures.items() if path not in project.excluded} | refused

    def _within_bounds(self, finding: Finding) -> Finding:
        for path, _ in finding.fix.edits if finding.fix else ():
            if reason := self.project.why_not_editable(path):
                name = path.relative_to(self.project.root).as_posix()
                advice = f"{finding.advice} ddpfix leaves this to you, as the fix would edit {name}, which {reason}."
                return replace(finding, fix=None, advice=advice)
        return finding
