"""`ddpfix explain`."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import Markdown
from rich.segment import Segment
from rich.text import Text

from ddpfix.findings import Manual
from ddpfix.project import Source
from ddpfix.report.console import Canvas
from ddpfix.report.diff import DiffView

_PAGE_WIDTH = 100


@dataclass(frozen=True)
class RuleList:
    manuals: Collection[Manual]

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas = Canvas(console, options)
        widest = max((len(manual.name) for manual in self.manuals), default=0)
        for manual in self.manuals:
            yield from canvas.hanging(Text.styled(manual.name.ljust(widest + 2), "bold"), canvas.prose(manual.summary))


@dataclass(frozen=True)
class ManualPage:
    manual: Manual

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        manual, canvas = self.manual, Canvas(console, options)
        yield from canvas.hanging(Text.styled(f"{manual.name}  ", "bold magenta"), canvas.prose(manual.summary, "bold"))
        for heading, prose in (("The fault", manual.fault), ("The fix", manual.fix)):
            yield Text(f"\n{heading}", "bold")
            yield from _paragraphs(canvas, prose)
        yield Text("\nExample", "bold")
        wrong, right = (Source(b"", code) for code in (manual.wrong, manual.right))
        yield DiffView(Path("train.py"), wrong, right, context=len(wrong.lines))


def _paragraphs(canvas: Canvas, prose: str) -> Iterator[Text]:
    """Markdown, indented, and without the spaces that rich pads its lines with."""
    with_backticks = re.sub(r"`[^`\n]+`", r"`` \g<0> ``", prose)  # as in findings, and for where there is no colour
    markdown = Markdown(with_backticks, code_theme="ansi_dark")
    options = canvas.options.update_width(max(min(canvas.width, _PAGE_WIDTH) - 2, 8))
    for segments in Segment.split_lines(canvas.console.render(markdown, options)):
        line = Text.assemble("  ", *((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        yield line
