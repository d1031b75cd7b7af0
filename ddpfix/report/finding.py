"""A finding in the terminal, laid out as a compiler would."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from ddpfix.findings import Finding
from ddpfix.project import Project
from ddpfix.report.console import Canvas
from ddpfix.report.listing import coloured, listed
from ddpfix.report.results import LocatedFinding, Location
from ddpfix.report.wording import EFFECTS, conditions, fix_label

_FIX_STYLES = {"safe fix": "bold green", "unsafe fix": "bold yellow", "advice": "bold blue"}
_MOST_LINES = 3


@dataclass(frozen=True)
class FindingView:
    """A renderable: give it to `Console.print`."""

    finding: Finding
    project: Project
    others: Sequence[LocatedFinding] = ()
    """Those with the same cause."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas, found = Canvas(console, options), LocatedFinding(self.finding, self.project)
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

        def places(label: str, rows: Sequence[tuple[Location, str]]) -> Iterator[Text]:
            cells = [(canvas.text(str(location), "blue"), canvas.prose(words)) for location, words in rows]
            widest = max((location.cell_len for location, _ in cells), default=0)
            for index, (location, words) in enumerate(cells):
                padding = " " * (2 + (widest - location.cell_len) * (widest < canvas.width // 2))
                yield from note("" if index else label, Text.assemble(location, padding, words))

        yield from note("fails in", canvas.prose(conditions(self.finding), "bold magenta"))
        effect = Text(f"{EFFECTS[self.finding.effect]}: ", "red")
        yield from note("symptom", Text.assemble(effect, canvas.prose(self.finding.symptom)))
        yield from places("cause", [found.cause] if found.cause else [])
        yield from places("trace", [step for step in found.trace if step != found.cause])
        yield from places("also at", [(other.start, self._summary_of(other.finding)) for other in self.others])

        # Places with one cause can still differ in how far ddpfix can fix them.
        first_of_kind: dict[str, LocatedFinding] = {}
        for each in (found, *self.others):
            first_of_kind.setdefault(fix_label(each), each)
        for number, (label, each) in enumerate(first_of_kind.items(), 1):
            where = f"At {each.start}: " if len(first_of_kind) > 1 else ""
            corner = "╰" if number == len(first_of_kind) else "├"
            yield from note(label, canvas.prose(where + each.finding.advice), _FIX_STYLES[label], corner)

    def _summary_of(self, other: Finding) -> str:
        """Its message, and how it fails if that is not as the first does."""
        same = all(getattr(other, name) == getattr(self.finding, name) for name in ("launches", "options", "effect"))
        return other.message if same else f"{other.message} ({EFFECTS[other.effect]} in {conditions(other)})"


def headline(canvas: Canvas, label: str, style: str, found: LocatedFinding) -> Iterator[Text]:
    title = Text.assemble((f"{label}[{found.finding.rule}]", style), " ", canvas.prose(found.finding.message, "bold"))
    return canvas.hanging(Text(), title)


def _excerpt(canvas: Canvas, found: LocatedFinding, margin: str) -> Iterator[Text]:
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
