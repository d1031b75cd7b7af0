"""An analysis, narrowed to what the user asked about."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ddpfix.analysis import Analysis, analyse
from ddpfix.baseline import Baseline, held
from ddpfix.findings import Finding
from ddpfix.project import Project

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class CheckResult:
    project: Project
    rules: Collection[str]
    analysis: Analysis
    launches: Collection[str]
    baseline: Baseline = field(default_factory=Baseline)
    """The entries for the files and rules that were checked."""
    uses_cache: bool = False

    @classmethod
    def run(
        cls, project: Project, rules: Collection[str], progress: Progress | None = None, *, uses_cache: bool = False
    ) -> CheckResult:
        """Analyse what bears on the chosen files, and check the syntax of those that the analysis had no need of."""
        analysis = analyse(project, rules, progress, uses_cache=uses_cache)
        return cls(project, rules, analysis, project.config.launches, uses_cache=uses_cache)

    def of(self, edited: Project, progress: Progress | None = None) -> CheckResult:
        """The same check, of the project after some edits."""
        analysis = analyse(edited, self.rules, progress, uses_cache=self.uses_cache, is_trial=True)
        return replace(self, project=edited, analysis=analysis)

    @cached_property
    def findings(self) -> list[Finding]:
        """Those to report, each with its fix only if that may be made."""
        baselined = set(self.baselined)
        return [
            self._within_bounds(finding)
            for finding in self._unsuppressed
            if finding not in baselined and any(launch in self.launches for launch in finding.launches)
        ]

    @cached_property
    def baselined(self) -> list[Finding]:
        """Of every launch, so that leaving a launch out does not make its entries look stale."""
        return held(self.baseline, self.project, self._unsuppressed)

    @cached_property
    def _unsuppressed(self) -> list[Finding]:
        return [
            finding
            for finding in self.analysis.findings
            if self.project.covers(finding.path)
            and not self.project.suppressions(finding.path).covers(finding.rule, finding.span.line)
        ]

    def has_checked(self, path: Path) -> bool:
        """Whether a lack of findings in this file means anything."""
        return self.project.covers(path) and path not in self.project.errors and path not in self.analysis.failures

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
