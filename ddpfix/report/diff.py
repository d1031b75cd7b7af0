"""A file's changes in the terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from codemods.lines import align
from ddpfix.project import Project, Source
from ddpfix.report.console import Canvas
from ddpfix.report.listing import Mark, coloured, listed
from ddpfix.report.results import relative
from ddpfix.report.word_diff import changed_words

_COLOURS = {"-": "red", "+": "green", " ": "dim"}


class _Row(NamedTuple):
    sign: str
    old: int | None
    new: int | None
    """Indices of lines."""
    marks: Sequence[Mark] = ()


@dataclass(frozen=True)
class DiffView:
    """A renderable: give it to `Console.print`."""

    path: Path
    old: Source
    new: Source
    is_new: bool = False
    context: int = 2

    @classmethod
    def of(cls, path: Path, before: Project, after: Project) -> DiffView:
        is_new = path not in before.files
        return cls(path, Source(b"", "") if is_new else before.source(path), after.source(path), is_new)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas = Canvas(console, options)
        old, new = ([canvas.code(line) for line in source.lines] for source in (self.old, self.new))
        hunks = list(self._hunks(self._rows(old, new)))
        rows = [row for hunk in hunks for row in hunk]
        old_code = coloured(canvas, old[: max((row.old or 0 for row in rows), default=0) + 1])
        new_code = coloured(canvas, new[: max((row.new or 0 for row in rows), default=0) + 1])
        digits = max((len(number) for row in rows for number in self._numbers(row)), default=1)
        margin = " " * (2 * digits + 3)

        for index, hunk in enumerate(hunks):
            cell = self._cell(hunk[0])
            if index and cell == self._cell(hunks[index - 1][0]):
                yield canvas.drawn(f"{margin}┆")
            else:
                name = relative(self.path) + ("" if cell is None else f":cell {cell}")
                name += " (new file)" if self.is_new else ""
                yield from canvas.hanging(
                    canvas.drawn(margin + ("├─▶ " if index else "╭─▶ ")), canvas.text(name, "blue")
                )
            for row in hunk:
                code = new_code[row.new] if row.new is not None else old_code[row.old or 0]
                numbers = " ".join(number.rjust(digits) for number in self._numbers(row))
                yield from _listed_row(canvas, row, f" {numbers} ", code.copy())
        yield canvas.drawn(f"{margin}╰─")

    def _rows(self, old: list[str], new: list[str]) -> list[_Row]:
        rows = []
        for kind, before, after in align(self.old.lines, self.new.lines):
            if kind == "equal":
                rows += [_Row(" ", *pair) for pair in zip(before, after, strict=True) if self._is_shown(pair[0])]
                continue
            old_marks, new_marks = changed_words(old[before.start : before.stop], new[after.start : after.stop])
            rows += [_Row("-", index, None, marks) for index, marks in zip(before, old_marks, strict=True)]
            rows += [_Row("+", None, index, marks) for index, marks in zip(after, new_marks, strict=True)]
        return rows

    def _is_shown(self, old_index: int) -> bool:
        is_past_the_end = old_index == len(self.old.lines) - 1 and not self.old.lines[-1]
        return self.old.is_authors(old_index + 1) and not is_past_the_end

    def _hunks(self, rows: list[_Row]) -> Iterator[list[_Row]]:
        near = {
            other
            for index, row in enumerate(rows)
            if row.sign != " "
            for other in range(max(index - self.context, 0), min(index + self.context + 1, len(rows)))
            if self._cell(rows[other]) == self._cell(row)
        }
        hunk: list[_Row] = []
        for index in sorted(near):
            if hunk and (index - 1 not in near or self._cell(rows[index]) != self._cell(hunk[0])):
                yield hunk
                hunk = []
            hunk.append(rows[index])
        if hunk:
            yield hunk

    def _cell(self, row: _Row) -> int | None:
        return (self.new.place(row.new + 1) if row.new is not None else self.old.place((row.old or 0) + 1)).cell

    def _numbers(self, row: _Row) -> list[str]:
        sides = (self.old, row.old), (self.new, row.new)
        return ["" if index is None else str(source.place(index + 1).line) for source, index in sides]


def _listed_row(canvas: Canvas, row: _Row, numbers: str, code: Text) -> Iterator[Text]:
    """In colour, the changed words are highlighted; without it, a line below points at them."""
    colour = _COLOURS[row.sign]
    if row.sign == " ":
        code.stylize("dim")
    for start, end in row.marks:
        code.stylize(f"bold reverse {colour}", start, end)
    gutter = Text.assemble((numbers, colour), canvas.drawn("│ "), (row.sign, f"bold {colour}"), " ")
    blank_gutter = canvas.drawn(" " * len(numbers) + "│   ")
    return listed(canvas, gutter, blank_gutter, code, () if canvas.has_colour else row.marks)
