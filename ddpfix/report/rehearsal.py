"""A rehearsal's results: a live table, a block for each launch that failed, and JSON."""

from __future__ import annotations

import json
import linecache
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderResult
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from ddpfix.findings import Finding, Launch
from ddpfix.report.console import Canvas
from ddpfix.report.listing import coloured, listed
from ddpfix.report.results import relative
from ddpfix.smoke.outcome import FAULTS, Outcome, Result, Unreached, Verdict
from ddpfix.smoke.runtime.locations import Location

_TAIL_LINES = 12
_TAIL_BYTES = 16_000
_LONGEST_LINE = 300
_MESSAGE_LINES = 8
_TRACEBACK_FRAMES = 8
_UNREACHED_LINES = 12


def _style(result: Result) -> str:
    return "bold red" if result in FAULTS else {"ok": "bold green", "skipped": "dim"}.get(result, "bold yellow")


def _path_and_line(location: Location) -> str:
    return f"{relative(Path(location.path))}:{location.line}"


class LaunchTable:
    """A renderable: a row for each launch, whether it is done, running or still to come."""

    def __init__(self, launches: Sequence[Launch]) -> None:
        self.outcomes: list[Outcome] = []
        self._launches = launches
        self._activity = ""
        self._started = time.monotonic()
        self._spinner = Spinner("line", "running", style="cyan")

    def show_activity(self, activity: str) -> None:
        self._activity = activity

    def add(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        self._activity, self._started = "", time.monotonic()

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas, outcomes = Canvas(console, options), list(self.outcomes)
        table = Table(box=None, pad_edge=False, header_style="dim", show_header=False)
        for justify in ("left", "left", "right"):
            table.add_column(justify=justify, no_wrap=True)
        table.add_column(overflow="fold")
        for index, launch in enumerate(self._launches):
            name = Text(launch, "bold magenta")
            if index < len(outcomes):
                verdict = outcomes[index].verdict
                detail = _path_and_line(verdict.location) if verdict.location else verdict.message.partition("\n")[0]
                result = Text(verdict.result, _style(verdict.result))
                table.add_row(name, result, f"{outcomes[index].seconds:.1f} s", canvas.prose(detail))
            elif index == len(outcomes):
                table.add_row(name, self._spinner, f"{time.monotonic() - self._started:.1f} s", self._activity)
            else:
                table.add_row(name, Text("waiting", "dim"))
        for segments in console.render_lines(table, options, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()
            yield line


@dataclass(frozen=True)
class FailureView:
    """A renderable for a launch that is not ok."""

    outcome: Outcome

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas, verdict = Canvas(console, options), self.outcome.verdict
        headline, *more = verdict.message.splitlines() or [""]
        label = f"{verdict.result}[{self.outcome.launch}]"
        title = Text.assemble((label, _style(verdict.result)), " ", canvas.prose(headline, "bold"))
        if verdict.rule:
            title.append(f" ({verdict.rule})", "dim")
        yield from canvas.hanging(Text(), title)
        rail = canvas.drawn("      │ ")
        for line in more[:_MESSAGE_LINES]:
            yield from canvas.hanging(rail, canvas.text(line.expandtabs(4)), rail)
        stops = [(f"rank {position.rank} {position.doing}", position.location) for position in verdict.positions]
        if not stops and verdict.rank is not None:
            stops = [(f"rank {verdict.rank}", verdict.location)]
        for index, (who, location) in enumerate(stops):
            where = Text.assemble(" at ", canvas.text(_path_and_line(location), "blue")) if location else Text()
            yield from canvas.hanging(canvas.drawn("      ├─▶ " if index else "      ╭─▶ "), canvas.text(who) + where)
            if location:
                yield from _source_line(canvas, location, rail)
        yield from _traceback(canvas, verdict, rail)
        if verdict.hint:
            lead = Text.assemble(canvas.drawn("      ├ "), ("hint  ", "bold blue"))
            yield from canvas.hanging(lead, canvas.prose(verdict.hint), rail)
        tail = _tail(self.outcome.log, verdict.output_size)
        note = "the end of its output, from " if tail else "it printed nothing to "
        yield Text.assemble(canvas.drawn("      ╰ "), note, canvas.text(str(self.outcome.log), "blue"))
        for line in tail:
            yield from listed(
                canvas, canvas.drawn("        │ "), canvas.drawn("        │ "), Text(canvas.code(line), "dim")
            )


class UnreachedView:
    """A renderable for what no launch ran, of those that were ok."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        lists = [outcome.unreached for outcome in outcomes if outcome.verdict.result == "ok"]
        lines = [{entry.location for entry in entries} for entries in lists]
        self.entries: list[Unreached] = [
            entry for entry in (lists[-1] if lists else ()) if all(entry.location in each for each in lines)
        ]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas = Canvas(console, options)
        yield Text.assemble(("not tried", "bold yellow"), " this code never ran")
        for entry in self.entries[:_UNREACHED_LINES]:
            line = Text.assemble(canvas.text(_path_and_line(entry.location), "blue"), " ", canvas.prose(entry.what))
            yield from canvas.hanging(Text("  "), line, Text("    "))
        if more := self.entries[_UNREACHED_LINES:]:
            yield Text(f"  and {len(more)} more, which --format json lists", "dim")


def _traceback(canvas: Canvas, verdict: Verdict, rail: Text) -> Iterator[Text]:
    """The rank's own. A log may hold none, or the launcher's account of another rank's."""
    frames = verdict.traceback
    if len(frames) < 2:
        return
    yield Text.assemble(canvas.drawn("      ├ "), ("its traceback, most recent call last", "dim"))
    kept = {*frames[-_TRACEBACK_FRAMES:], verdict.location}
    for is_kept, run in groupby(frames, kept.__contains__):
        if not is_kept:
            yield rail + Text("...", "dim")
            continue
        for frame, _ in groupby(run):  # A recursion repeats its line.
            where = _path_and_line(frame).rpartition("site-packages/")[2]
            source = canvas.code(linecache.getline(frame.path, frame.line).strip())
            yield from listed(canvas, rail, rail, Text.assemble(canvas.text(where, "blue"), "  ", (source, "dim")))


def _source_line(canvas: Canvas, location: Location, rail: Text) -> Iterator[Text]:
    if source := linecache.getline(location.path, location.line).strip():
        (code,) = coloured(canvas, [canvas.code(source)])
        yield from listed(canvas, canvas.drawn(f"{location.line:>5} │ "), rail, code)


def _tail(log: Path, size: int | None) -> list[str]:
    """The last lines as a terminal would have left them: without colours, or a progress bar's earlier states."""
    with log.open("rb") as file:
        end = file.seek(0, os.SEEK_END) if size is None else size
        start = file.seek(max(0, end - _TAIL_BYTES))
        text = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", file.read(end - start).decode(errors="replace"))
    lines = (line.rstrip().rpartition("\r")[2][:_LONGEST_LINE] for line in text.split("\n"))
    return [line for line in lines if line][-_TAIL_LINES:]


def as_json(outcomes: Sequence[Outcome], findings: Sequence[Sequence[Finding]]) -> str:
    """`findings` has, for each outcome, those of `ddpfix check` on its line."""
    return json.dumps({"launches": list(map(_entry, outcomes, findings))}, indent=2) + "\n"


def _entry(outcome: Outcome, findings: Sequence[Finding]) -> dict[str, object]:
    verdict = outcome.verdict
    positions = (
        f"rank {position.rank} {position.doing}"
        + (f" at {_path_and_line(position.location)}" if position.location else "")
        for position in verdict.positions
    )
    explained = (f"ddpfix check finds {finding.rule}: {finding.message}" for finding in findings)
    hints = [f"hint: {verdict.hint}"] if verdict.hint else []
    return {
        "launch": outcome.launch,
        "result": verdict.result,
        "rank": verdict.rank,
        "path": verdict.location and relative(Path(verdict.location.path)),
        "line": verdict.location and verdict.location.line,
        "message": "; ".join([verdict.message, *positions, *explained, *hints]),
        "rule": verdict.rule or next((finding.rule for finding in findings), None),
        "unreached": [
            {"path": relative(Path(each.location.path)), "line": each.location.line, "what": each.what}
            for each in outcome.unreached
        ],
    }
