"""A finding in the terminal, laid out as a compiler would."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from ddpfix.findings import Finding
from ddpfix.project import Project
from ddpfix.report.console import Canvas
from ddpfix.report.listing import coloured, listed
from ddpfix.report.results import Found
from ddpfix.report.wording import remedy

REMEDY_STYLES = {"safe fix": "bold green", "unsafe fix": "bold yellow", "advice": "bold blue"}
_MOST_LINES = 3


@dataclass(frozen=True)
class FindingView:
    """A renderable: give it to `Console.print`."""

    finding: Finding
    project: Project

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas, found = Canvas(console, options), Found(self.finding, self.project)
        margin = " " * (len(str(found.end.place.line)) + 2)
        yield from headline(canvas, "error", "bold red", found)
        yield from canvas.hanging(canvas.drawn(f"{margin}╭─▶ "), canvas.text(str(found.start), "blue"))
        yield from _excerpt(canvas, found, margin)

        def note(label: str, body: Text, style: str = "bold", corner: str = "├") -> Iterator[Text]:
            lead = Text.assemble(
                canvas.drawn(f"{margin}{corner} " if label else f"{margin}│ "), (f"{label:<11}", style)
            )
            rail = canvas.drawn(margin + ("│ " if corner == "├" else "  "))
            return canvas.hanging(lead, body, rail)

        yield from note("fails in", Text(", ").join(Text(launch, "bold magenta") for launch in self.finding.launches))
        yield from note("symptom", canvas.prose(self.finding.symptom))
        trace = [(canvas.text(str(location), "blue"), canvas.prose(step)) for location, step in found.trace]
        widest = max((location.cell_len for location, _ in trace), default=0)
        for index, (location, step) in enumerate(trace):
            padding = " " * (2 + (widest - location.cell_len) * (widest < canvas.width // 2))
            yield from note("" if index else "trace", Text.assemble(location, padding, step))
        yield from note(remedy(found), canvas.prose(self.finding.advice), REMEDY_STYLES[remedy(found)], "╰")


def headline(canvas: Canvas, verdict: str, style: str, found: Found) -> Iterator[Text]:
    title = Text.assemble((f"{verdict}[{found.finding.rule}]", style), " ", canvas.prose(found.finding.message, "bold"))
    return canvas.hanging(Text(), title)


def _excerpt(canvas: Canvas, found: Found, margin: str) -> Iterator[Text]:
    source, span = found.project.source(found.finding.path), found.span
    numbers = range(span.line, min(span.end_line + 1, span.line + _MOST_LINES))
    lines = [source.lines[number - 1] for number in numbers]
    shown = [canvas.code(line) for line in lines]
    indent = min(len(line) - len(line.lstrip()) for line in shown if line.strip())
    rail = canvas.drawn(f"{margin}│ ")
    for number, line, code in zip(numbers, lines, coloured(canvas, shown), strict=True):
        start = (found.start.column or 1) - 1 if number == span.line else len(line) - len(line.lstrip())
        end = (found.end.column or 1) - 1 if number == span.end_line else len(line.rstrip())
        mark = len(canvas.code(line[:start])) - indent, len(canvas.code(line[:end])) - indent
        gutter = canvas.drawn(f"{source.place(number).line} ".rjust(len(margin)) + "│ ")
        yield from listed(canvas, gutter, rail, code[indent:], [mark], "bold red")
    if numbers[-1] < span.end_line:
        yield canvas.drawn(f"{margin}┆")
