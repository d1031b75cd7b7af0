"""What a run has to report, and where its findings are in the terms that a user knows."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from codemods.edits import Span
from ddpfix.findings import Finding, Step
from ddpfix.fixing import CheckResult
from ddpfix.project import Place, Project


def relative(path: Path) -> str:
    """Relative to the working directory, with forward slashes."""
    try:
        return Path(os.path.relpath(path)).as_posix()
    except ValueError:  # on another drive
        return path.as_posix()


class Location(NamedTuple):
    path: str
    place: Place
    column: int | None = None
    """In characters, from 1."""

    @classmethod
    def of(cls, project: Project, path: Path, line: int) -> Location:
        return cls(relative(project.on_disk(path)), project.source(path).place(line))

    def __str__(self) -> str:
        cell = self.place.cell and f"cell {self.place.cell}"
        return ":".join(str(part) for part in (self.path, cell, self.place.line, self.column) if part)


class LocatedFinding(NamedTuple):
    """A finding, with the project whose text its positions refer to."""

    finding: Finding
    project: Project

    @property
    def start(self) -> Location:
        return self._locate(self.span.line, self.span.column)

    @property
    def end(self) -> Location:
        """Just past the faulty expression."""
        return self._locate(self.span.end_line, self.span.end_column)

    @property
    def span(self) -> Span:
        return self.finding.span

    @property
    def trace(self) -> list[tuple[Location, str]]:
        return [(self._locate_step(step), step.note) for step in self.finding.trace]

    @property
    def cause(self) -> tuple[Location, str] | None:
        step = self.finding.cause
        return step and (self._locate_step(step), step.note)

    def _locate(self, line: int, byte_column: int) -> Location:
        source = self.project.source(self.finding.path)
        before = source.lines[line - 1].encode(errors="replace")[: source.margin(line) + byte_column]
        path = relative(self.project.on_disk(self.finding.path))
        return Location(path, source.place(line), len(before.decode(errors="ignore")) + 1)

    def _locate_step(self, step: Step) -> Location:
        return Location.of(self.project, step.path, step.line)


@dataclass
class Results:
    """Of all the projects of one run."""

    found: list[LocatedFinding] = field(default_factory=list)
    errors: dict[Path, str] = field(default_factory=dict)
    limits: list[str] = field(default_factory=list)
    files: int = 0
    baselined: int = 0
    stale: int = 0
    """How many of the findings that the baseline holds are gone."""
    failing: set[str] = field(default_factory=set)
    """Of the launches that were asked about, those in which a finding is a crash or a hang."""

    def add(self, check_result: CheckResult, findings: Iterable[Finding]) -> None:
        project = check_result.project
        for finding in findings:
            self.found.append(LocatedFinding(finding, project))
            if finding.effect != "silent":
                self.failing.update(launch for launch in finding.launches if launch in check_result.launches)
        self.baselined += len(check_result.baselined)
        self.stale += check_result.baseline.total() - len(check_result.baselined)
        self.errors |= check_result.errors
        self.limits += check_result.analysis.limits
        self.files += len(set(map(project.on_disk, filter(project.covers, project.files))).difference(project.errors))

    @property
    def named_errors(self) -> list[tuple[str, str]]:
        return sorted((relative(path), cause) for path, cause in self.errors.items())

    @property
    def status(self) -> int:
        return 2 if self.errors else 1 if self.found else 0
