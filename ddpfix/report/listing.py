"""Lines of source code in a terminal: coloured, marked, and folded where they are too long."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.text import Text

from ddpfix.report.console import Canvas
from ddpfix.report.line_breaks import CODE, line_spans

Mark = tuple[int, int]
"""A start and an end, in characters."""


def coloured(canvas: Canvas, lines: Sequence[str]) -> list[Text]:
    """Lines that `Canvas.code` has made safe. The colours are the terminal's own, so they suit any background."""
    if not canvas.has_colour:
        return [Text(line) for line in lines]
    from rich.syntax import Syntax

    syntax = Syntax("", "python", theme="ansi_dark", background_color="default")
    highlighted = syntax.highlight("\n".join(lines) + "\n")
    return [Text(line.plain, spans=line.spans) for line in highlighted.split(allow_blank=True)][: len(lines)]


def listed(
    canvas: Canvas, gutter: Text, blank_gutter: Text, code: Text, marks: Sequence[Mark] = (), style: str = ""
) -> Iterator[Text]:
    """One line of code after its gutter, with a line under it that points at the marks."""
    for start, end in line_spans(code.plain, max(canvas.width - gutter.cell_len, 8), CODE):
        line = Text.assemble(blank_gutter if start else gutter, code[start:end])
        line.rstrip()
        yield line
        pointers = "".join(
            ("━" if any(first <= index < last for first, last in marks) else " ") * cell_len(character)
            for index, character in enumerate(code.plain[start:end] if marks else "", start)
        ).rstrip()
        if pointers:
            yield Text.assemble(blank_gutter, canvas.drawn(pointers, style))
