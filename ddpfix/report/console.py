"""The terminal: its colours, its width, and the characters that it can show."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions
from rich.text import Text
from rich.theme import Theme

from ddpfix.report.escape import escape, escape_code
from ddpfix.report.line_breaks import PROSE, WORD_OR_CODE, line_spans

_UNLIMITED = 100_000
_PROSE_WIDTH = 120
_USUAL_WIDTH = 80
_NARROWEST_PAGE = 20
_NARROWEST_COLUMN = 36
_ASCII = str.maketrans({"│": "|", "─": "-", "╭": "-", "╰": "`", "━": "^", "┆": ":", "├": "|", "▶": ">"})


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means that there are findings


def make_console(*, stderr: bool = False) -> Console:
    """A console that takes text as text, and does not wrap what goes to a file or a pipe."""
    return _Console(
        stderr=stderr,
        markup=False,
        emoji=False,
        highlight=False,
        theme=Theme({"markdown.code": "cyan"}),
        color_system=None if os.environ.get("NO_COLOR") else "auto",
        width=_width_of(sys.stderr if stderr else sys.stdout),
    )


def _width_of(stream: TextIO) -> int:
    """A width of 0, which containers often give, means that it is not known. rich would print nothing at all."""
    columns = os.environ.get("COLUMNS", "")
    if columns.isdecimal() and int(columns):
        return max(int(columns), _NARROWEST_PAGE)
    try:
        return max(os.get_terminal_size(stream.fileno()).columns or _USUAL_WIDTH, _NARROWEST_PAGE)
    except OSError:
        return _USUAL_WIDTH if stream.isatty() else _UNLIMITED


@dataclass(frozen=True)
class Canvas:
    """What a renderable needs to lay its lines out."""

    console: Console
    options: ConsoleOptions

    @property
    def width(self) -> int:
        return self.options.max_width

    @property
    def has_colour(self) -> bool:
        return self.console.color_system is not None

    def drawn(self, glyphs: str, style: str = "dim") -> Text:
        return Text.styled(glyphs.translate(_ASCII) if self.options.ascii_only else glyphs, style)

    def text(self, text: str, style: str = "") -> Text:
        return Text(escape(text, self.options.encoding), style)

    def code(self, code: str) -> str:
        return escape_code(code, self.options.encoding)

    def prose(self, sentence: str, style: str = "") -> Text:
        """Text in which `code` stands out."""
        text = self.text(" ".join(sentence.split("\n")), style)
        text.highlight_regex(r"`[^`]+`", "cyan")
        return text

    def hanging(self, lead: Text, body: Text, rail: Text | None = None) -> Iterator[Text]:
        """`body` after `lead`. Further lines start with `rail`, and under `body` if there is room for that."""
        width = self.width if self.width >= _UNLIMITED else min(self.width, _PROSE_WIDTH)
        indent = Text() if rail is None else rail.copy()
        if lead and width - lead.cell_len >= _NARROWEST_COLUMN:
            indent.pad_right(lead.cell_len - indent.cell_len)
        else:
            edge = 0 if rail is None else len(rail)
            lead, body = lead[:edge], Text.assemble(lead[edge:], body)
            indent.pad_right(2)
        for start, end in line_spans(body.plain, max(width - indent.cell_len, 8), PROSE):
            line = body[start:end]
            line.rstrip()
            yield _not_a_command(Text.assemble(indent if start else lead, line))

    def unbroken(self, sentence: Text) -> Iterator[Text]:
        """Lines that never break a path or a `command`, however long, so that it can be copied in one piece."""
        start = end = 0
        for word in WORD_OR_CODE.finditer(sentence.plain):
            if end > start and cell_len(sentence.plain[start : word.end()]) > self.width:
                yield _not_a_command(sentence[start:end])
                start = word.start()
            end = word.end()
        yield _not_a_command(sentence[start:end])


def _not_a_command(line: Text) -> Text:
    """GitHub's runner obeys a line that starts with `::`, and wrapping can bring any word to the start."""
    return Text.assemble("\\", line) if line.plain.lstrip().startswith("::") else line
