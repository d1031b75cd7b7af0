"""A comment stands in for each line that is not Python, so that the rest can be parsed and edited."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from codemods.edits import CELL_MARK, CELL_SEPARATOR
from ddpfix.project.errors import Refused
from ddpfix.project.lexing import mask_literals

_MAGIC_MARK = f"{CELL_SEPARATOR} <ddpfix magic>"
_PLACEHOLDER = re.compile(rf"^([ \t]*)(pass  )?{re.escape(_MAGIC_MARK)}$", re.MULTILINE)


def has_marks(text: str) -> bool:
    return _MAGIC_MARK in text or CELL_MARK in text


def hide(lines: Sequence[str], indices: Collection[int]) -> tuple[str, list[str]]:
    """The code with placeholders at these indices, and the lines that they stand for."""
    code = [_MAGIC_MARK if index in indices else line for index, line in enumerate(lines)]
    masked, start, code_above = mask_literals("\n".join(code)), 0, ""
    for index, line in enumerate(list(code)):
        statement = masked[start : start + len(line)]
        start += len(line) + 1
        if index in indices and code_above and (indent := indent_of(lines[index])):
            statement = "pass  " if code_above.endswith(":") else ""  # a magic may be all that its block holds
            code[index] = indent + statement + _MAGIC_MARK
        code_above = statement.rstrip() or code_above
    return "\n".join(code), [lines[index] for index in sorted(indices)]


def restore(edited: str, code: str, hidden: Sequence[str]) -> str:
    """Put back what `hide` took out of `code`, each line indented by as much more as its placeholder now is."""
    placeholders = list(_PLACEHOLDER.finditer(code))
    if len(_PLACEHOLDER.findall(edited)) != len(placeholders):
        raise Refused("the edit would move a magic to another cell")
    pairs = zip(placeholders, hidden, strict=True)

    def original(now: re.Match[str]) -> str:
        before, line = next(pairs)
        return now[1][: len(now[1]) - len(before[1])] + line

    return _PLACEHOLDER.sub(original, edited)


def indent_of(line: str) -> str:
    return line.removesuffix(line.lstrip(" \t"))
