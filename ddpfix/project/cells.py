"""What a notebook's cells hold: its own code, and the scripts that `%%writefile` saves."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ddpfix.project import placeholders
from ddpfix.project.errors import Refused
from ddpfix.project.magics import magic_lines, written_script
from ddpfix.project.parsing import syntax_error
from ddpfix.project.source import plain_line_ends, with_line_ends_of


class Cell(NamedTuple):
    number: int
    """Among all cells, Markdown too, from 1."""
    original: str
    code: str
    """`original` with plain line ends, without its margin, and with placeholders for the hidden lines."""
    hidden: list[str]
    margin: str
    """The indentation of the whole cell, which IPython takes off."""

    def with_code(self, code: str) -> str:
        """What `original` becomes if the cell is given this code."""
        lines = placeholders.restore(code, self.code, self.hidden).split("\n")
        indented = "\n".join(self.margin + line if line.strip() else line for line in lines)
        return with_line_ends_of(self.original, indented)


@dataclass
class Contents:
    cells: list[Cell] = field(default_factory=list)
    scripts: list[tuple[str, list[Cell]]] = field(default_factory=list)
    """Each with its file's name, and the cells that write it and append to it."""
    warnings: list[str] = field(default_factory=list)


def read_cells(sources: Mapping[int, str]) -> Contents:
    """`sources` are the code cells by their numbers. One that is not Python never ran, so the others do without it."""
    found = Contents()
    latest: dict[str, list[Cell]] = {}
    for number, original in sources.items():
        if placeholders.has_marks(original):
            raise Refused(f"cell {number} has a comment that ddpfix uses as a mark of its own")
        lines, margin = _without_margin(plain_line_ends(original).split("\n"))

        cell = _cell(number, original, lines, margin, magic_lines(lines))
        if error := syntax_error(cell.code):
            found.warnings.append(f"cell {number} is passed over, as it is not Python: {_describe(error)}")
            cell = _cell(number, original, lines, margin, range(len(lines)))
        found.cells.append(cell)

        if script := written_script(lines):
            if not script.appends or script.name not in latest:
                latest[script.name] = []
                found.scripts.append((script.name, latest[script.name]))
            latest[script.name].append(_cell(number, original, lines, margin, [script.line]))
    for name, cells in list(found.scripts):
        if error := syntax_error("\n".join(cell.code for cell in cells)):
            found.warnings.append(f"{name} in cell {cells[0].number} is passed over, as it is not Python: {error.msg}")
            found.scripts.remove((name, cells))
    return found


def _cell(number: int, original: str, lines: list[str], margin: str, hidden: Collection[int]) -> Cell:
    return Cell(number, original, *placeholders.hide(lines, hidden), margin)


def _without_margin(lines: list[str]) -> tuple[list[str], str]:
    filled = [line for line in lines if line.strip()]
    margin = placeholders.indent_of(filled[0]) if filled else ""
    if not all(line.startswith(margin) for line in filled):
        return lines, ""
    return [line[len(margin) :] if line.strip() else line for line in lines], margin


def _describe(error: SyntaxError) -> str:
    return f"{error.msg} on line {error.lineno}" if error.lineno else error.msg
