"""Printing results for a person."""

from __future__ import annotations

from rich.console import Console, RenderableType
from rich.text import Text

from ddpfix.report.causes import by_cause
from ddpfix.report.console import Canvas
from ddpfix.report.finding import FindingView
from ddpfix.report.results import Results


def show_block(console: Console, block: RenderableType) -> None:
    console.print(block, crop=False)
    console.line()


def show_findings(console: Console, results: Results) -> None:
    for first, *others in by_cause(results.found):
        show_block(console, FindingView(first.finding, first.project, others))


def show_sentence(console: Console, sentence: str, label: str = "", style: str = "bold") -> None:
    canvas = Canvas(console, console.options)
    line = Text.assemble((f"{label}: ", style), canvas.prose(sentence)) if label else canvas.prose(sentence, style)
    for piece in canvas.unbroken(line):
        console.print(piece, soft_wrap=True)
