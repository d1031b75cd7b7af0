"""A Jupyter notebook as one Python text.

A comment opens each code cell, and another stands in for each line of IPython's. The codemods take both for
separators, which no edit moves or crosses, so that the edited text can be cut into cells again.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from codemods.edits import CELL_MARK, CELL_SEPARATOR
from ddpfix.project import json_spans
from ddpfix.project.errors import Refused
from ddpfix.project.lexing import mask_literals
from ddpfix.project.magics import magic_lines
from ddpfix.project.source import MAX_CODE_BYTES, Place, Source, plain_line_ends, split_lines, with_line_ends_of

MAX_NOTEBOOK_BYTES = 64_000_000

_MAGIC_MARK = f"{CELL_SEPARATOR} <ddpfix magic>"
_PLACEHOLDER = re.compile(rf"^([ \t]*)(pass  )?{re.escape(_MAGIC_MARK)}$", re.MULTILINE)


class Cell(NamedTuple):
    number: int
    """Among all cells, Markdown too, from 1."""
    original: str
    code: str
    """`original` with plain line ends, without its margin, and with placeholders for the magics."""
    magics: list[str]
    margin: str
    """The indentation of the whole cell, which IPython takes off."""


@dataclass(frozen=True)
class Notebook(Source):
    cells: list[Cell]

    @cached_property
    def lines(self) -> list[str]:
        return [line for cell in self.cells for line in ("", *plain_line_ends(cell.original).split("\n"))] + [""]

    def is_authors(self, line: int) -> bool:
        return line not in self._mark_lines and line < len(self.lines)

    def margin(self, line: int) -> int:
        return len(self.cells[self._cell_index(line)].margin)

    def place(self, line: int) -> Place:
        if not self.cells:
            return super().place(line)
        index = self._cell_index(line)
        within = max(line - self._mark_lines[index], 1)
        document, span = self._document, self._source_spans[index]
        pieces = list(json_spans.items(document, span.start)) if document[span.start] == "[" else []
        offset = pieces[min(within, len(pieces)) - 1].start if pieces else span.start
        return Place(within, self.cells[index].number, document.count("\n", 0, offset) + 1)

    def encode(self, text: str) -> bytes:
        before, *codes = (code.removesuffix("\n") for code in text.split(CELL_MARK + "\n"))
        if before or len(codes) != len(self.cells) or any(map(_starts_indented, codes)):
            raise Refused("the edit does not keep to the notebook's cells")
        document = self._document
        for cell, code, span in reversed(list(zip(self.cells, codes, self._source_spans, strict=True))):
            if code != cell.code:
                original = with_line_ends_of(cell.original, _with_margin(_with_magics(code, cell), cell.margin))
                document = document[: span.start] + _as_json(document, span, original) + document[span.stop :]
        return document.encode()

    def _cell_index(self, line: int) -> int:
        return max(bisect_right(self._mark_lines, line) - 1, 0)

    @cached_property
    def _mark_lines(self) -> list[int]:
        return [number for number, line in enumerate(self.text.split("\n"), 1) if line == CELL_MARK]

    @cached_property
    def _document(self) -> str:
        return self.data.decode()

    @cached_property
    def _source_spans(self) -> list[slice]:
        document = self._document
        spans = list(json_spans.items(document, json_spans.member(document, document.index("{"), "cells").start))
        return [json_spans.member(document, spans[cell.number - 1].start, "source") for cell in self.cells]


def read_notebook(data: bytes) -> Notebook:
    try:
        content = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise Refused(f"is a broken notebook, not valid JSON: {error}") from None
    if not isinstance(content, dict) or not isinstance(content.get("cells"), list):
        raise Refused("is not a notebook of format 4: it has no list of cells")
    sources = dict(enumerate(map(_code_of, content["cells"]), 1)) if _is_python(content.get("metadata")) else {}
    if sum(len(original or "") for original in sources.values()) > MAX_CODE_BYTES:
        raise Refused(f"has more code than the limit of {MAX_CODE_BYTES // 10**6} MB")
    cells = [_cell(number, original) for number, original in sources.items() if original]
    return Notebook(data, "".join(f"{CELL_MARK}\n{cell.code}\n" for cell in cells), cells)


def _is_python(metadata: Any) -> bool:
    for section, key in (("language_info", "name"), ("kernelspec", "language")):
        try:
            return "python" in metadata[section][key].lower()
        except (KeyError, TypeError, AttributeError):
            continue
    return True


def _code_of(cell: Any) -> str | None:
    if not isinstance(cell, dict):
        raise Refused("is a broken notebook: a cell is not a JSON object")
    if cell.get("cell_type") in ("markdown", "raw"):
        return None
    if cell.get("cell_type") != "code":
        raise Refused(f"is a broken notebook: a cell's type is {cell.get('cell_type')!r}, not code, markdown or raw")
    try:
        return "".join(cell["source"])
    except (KeyError, TypeError):
        raise Refused("is a broken notebook: the source of a code cell is not text") from None


def _cell(number: int, original: str) -> Cell:
    lines = plain_line_ends(original).split("\n")
    if _MAGIC_MARK in original or CELL_MARK in original:
        raise Refused(f"cell {number} has a comment that ddpfix uses as a mark of its own")
    margin = _margin_of(lines)
    lines = [line[len(margin) :] if line.strip() else line for line in lines] if margin else lines
    indices = sorted(magic_lines(lines))
    magics = [lines[index] for index in indices]
    for index in indices:
        code_above = mask_literals("\n".join(lines[:index])).rstrip() if lines[index].startswith((" ", "\t")) else ""
        indent = _indent_of(lines[index]) if code_above else ""
        # A magic may be all that its block holds.
        lines[index] = indent + ("pass  " if code_above.endswith(":") else "") + _MAGIC_MARK
    return Cell(number, original, "\n".join(lines), magics, margin)


def _indent_of(line: str) -> str:
    return line.removesuffix(line.lstrip(" \t"))


def _margin_of(lines: list[str]) -> str:
    filled = [line for line in lines if line.strip()]
    margin = _indent_of(filled[0]) if filled else ""
    return margin if all(line.startswith(margin) for line in filled) else ""


def _with_margin(code: str, margin: str) -> str:
    return "\n".join(margin + line if line.strip() else line for line in code.split("\n"))


def _starts_indented(code: str) -> bool:
    return next((line for line in mask_literals(code).split("\n") if line.strip()), "").startswith((" ", "\t"))


def _with_magics(code: str, cell: Cell) -> str:
    """Put the magics back, each indented by as much more as its placeholder is."""
    placeholders = list(_PLACEHOLDER.finditer(cell.code))
    if len(_PLACEHOLDER.findall(code)) != len(placeholders):
        raise Refused("the edit would move a magic to another cell")
    pairs = zip(placeholders, cell.magics, strict=True)

    def restore(now: re.Match[str]) -> str:
        before, magic = next(pairs)
        return now[1][: len(now[1]) - len(before[1])] + magic

    return _PLACEHOLDER.sub(restore, code)


def _as_json(document: str, span: slice, original: str) -> str:
    """`original` as JSON, laid out like the value at `span`. A line that was there keeps its escapes."""
    ensure_ascii = document.isascii()
    if document[span.start] != "[":
        return json.dumps(original, ensure_ascii=ensure_ascii)
    pieces = list(json_spans.items(document, span.start))
    spellings = {json.loads(document[piece]): document[piece] for piece in pieces}
    opening, closing = document[span.start : pieces[0].start], document[pieces[-1].stop : span.stop]
    separator = document[pieces[0].stop : pieces[1].start] if len(pieces) > 1 else "," + opening[1:]
    lines = (spellings.get(line) or json.dumps(line, ensure_ascii=ensure_ascii) for line in split_lines(original))
    return opening + separator.join(lines) + closing
