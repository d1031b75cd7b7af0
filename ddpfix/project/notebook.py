"""A Jupyter notebook as one Python text.

A comment opens each code cell, and another stands in for each line of IPython's. The codemods take both for
separators, which no edit moves or crosses, so that the edited text can be cut into cells again.
"""

from __future__ import annotations

import json
from bisect import bisect_right
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from codemods.edits import CELL_MARK
from ddpfix.project import json_spans
from ddpfix.project.cells import Cell, read_cells
from ddpfix.project.errors import Refused
from ddpfix.project.lexing import mask_literals
from ddpfix.project.source import MAX_CODE_BYTES, Place, Source, plain_line_ends, split_lines

MAX_NOTEBOOK_BYTES = 64_000_000
_CROSSES_CELLS = "the edit does not keep to the notebook's cells"


@dataclass(frozen=True)
class Notebook(Source):
    """Some cells of a notebook: all that hold code, or those that write one script."""

    cells: list[Cell]
    scripts: list[tuple[str, Notebook]] = field(default_factory=list)
    """Those that `%%writefile` saves, each with the name that it is given."""

    @cached_property
    def lines(self) -> list[str]:
        return [line for cell in self.cells for line in ("", *plain_line_ends(cell.original).split("\n"))] + [""]

    def is_authors(self, line: int) -> bool:
        return line < len(self.lines) and line != self._mark_lines[self._cell_index(line)]

    def margin(self, line: int) -> int:
        return len(self.cells[self._cell_index(line)].margin)

    def place(self, line: int) -> Place:
        if not self.cells:
            return super().place(line)
        index = self._cell_index(line)
        within = max(line - self._mark_lines[index], 1)
        file_lines = self._file_lines[index]
        return Place(within, self.cells[index].number, file_lines[min(within, len(file_lines)) - 1])

    def encode(self, text: str) -> bytes:
        before, *codes = (code.removesuffix("\n") for code in text.split(CELL_MARK + "\n"))
        if before or len(codes) != len(self.cells):
            raise Refused(_CROSSES_CELLS)
        document, pieces, position = self._document, [], 0
        for cell, code, span in zip(self.cells, codes, self._source_spans, strict=True):
            if code != cell.code:
                if _starts_indented(code) and not _starts_indented(cell.code):
                    raise Refused(_CROSSES_CELLS)
                pieces += [document[position : span.start], _as_json(document, span, cell.with_code(code))]
                position = span.stop
        return "".join([*pieces, document[position:]]).encode()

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

    @cached_property
    def _file_lines(self) -> list[list[int]]:
        """For each cell, the lines of the JSON on which the strings of its source stand."""
        document, line, position = self._document, 1, 0
        found: list[list[int]] = []
        for span in self._source_spans:
            found.append([])
            for piece in json_spans.items(document, span.start) if document[span.start] == "[" else [span]:
                line += document.count("\n", position, piece.start)
                position = piece.start
                found[-1].append(line)
        return found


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
    found = read_cells({number: original for number, original in sources.items() if original})
    scripts = [(name, Notebook(data, _joined(cells), cells)) for name, cells in found.scripts]
    return Notebook(data, _joined(found.cells), found.cells, scripts, warnings=tuple(found.warnings))


def _joined(cells: list[Cell]) -> str:
    return "".join(f"{CELL_MARK}\n{cell.code}\n" for cell in cells)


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


def _starts_indented(code: str) -> bool:
    return next((line for line in mask_literals(code).split("\n") if line.strip()), "").startswith((" ", "\t"))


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
