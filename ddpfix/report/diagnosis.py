"""`ddpfix diagnose`: the failure that a log shows, and what to do when no finding explains it."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from ddpfix.diagnose.matching import Diagnosis
from ddpfix.project import Place, Project
from ddpfix.report.console import Canvas
from ddpfix.report.json_report import as_object
from ddpfix.report.listing import coloured, listed
from ddpfix.report.results import Location, relative
from ddpfix.report.wording import count, joined

_MOST_RANKS = 8


def failure_object(diagnosis: Diagnosis, project: Project) -> dict[str, object]:
    failure, location = diagnosis.job.failure, _location_of(diagnosis, project)
    where = as_object(location) if location else {"path": None, "line": None}
    return {"message": failure.message, "rank": failure.rank, **where}


def next_step(diagnosis: Diagnosis) -> str:
    """For when no finding explains the failure."""
    options = diagnosis.job.failure.error.smoke
    if options is None:
        return "No finding explains it."
    script = shlex.quote(relative(diagnosis.script)) if diagnosis.script else "SCRIPT"
    command = " ".join(filter(None, ["ddpfix smoke", options, script]))
    return f"No finding explains it. Try to bring it about on the CPU with `{command}`, and the script's arguments."


@dataclass(frozen=True)
class DiagnosisView:
    """A renderable: give it to `Console.print`."""

    diagnosis: Diagnosis
    project: Project

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas, failure, place = Canvas(console, options), self.diagnosis.job.failure, self.diagnosis.place
        title = "failed" if failure.rank is None else f"rank {failure.rank} failed"
        yield from canvas.hanging(
            Text(), Text.assemble((f"{title}: ", "bold red"), canvas.text(failure.message, "bold"))
        )
        location = _location_of(self.diagnosis, self.project)
        line = location.place.line if location else 0
        margin = " " * (len(str(line)) + 2)
        rail = canvas.drawn(f"{margin}│ ")
        if location is not None:
            where = canvas.text(str(location), "blue") + Text("" if place else " (not found in this project)")
            yield from canvas.hanging(canvas.drawn(f"{margin}╭─▶ "), where)
        if place is not None:
            (code,) = coloured(canvas, [canvas.code(self.project.source(place.path).lines[place.line - 1].strip())])
            yield from listed(canvas, canvas.drawn(f" {line} │ "), rail, code)
        *notes, last = self._notes()
        for note in notes:
            yield from canvas.hanging(canvas.drawn(f"{margin}├ "), canvas.prose(note), rail)
        yield from canvas.hanging(canvas.drawn(f"{margin}╰ "), canvas.prose(last))

    def _notes(self) -> Iterator[str]:
        job = self.diagnosis.job
        for collective, ranks in job.waiting.items():
            more = [count(len(ranks) - _MOST_RANKS, "other")] if ranks[_MOST_RANKS:] else []
            who = joined([*map(str, ranks[:_MOST_RANKS]), *more])
            number = "" if collective.number is None else f", collective number {collective.number}"
            yield f"Rank{'s' * (len(ranks) > 1)} {who} waited in {collective.operation}{number}."
        if job.may_have_gone_on:
            yield "The traceback does not start at the top of a program, so the job may have caught this and gone on."
        yield job.failure.error.explanation


def _location_of(diagnosis: Diagnosis, project: Project) -> Location | None:
    """In the project, or else as the log has it."""
    if diagnosis.place:
        return Location.of(project, *diagnosis.place)
    frames = [frame for frame in diagnosis.job.failure.frames if frame.path.endswith(".py") and not frame.is_installed]
    return Location(frames[-1].path, Place(frames[-1].line, None, frames[-1].line)) if frames else None
