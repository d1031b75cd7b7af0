"""The lines of a notebook's cell that are IPython's, not Python."""

from __future__ import annotations

import re
from typing import NamedTuple

from ddpfix.project.lexing import mask_literals

_PYTHON_CELL_MAGICS = frozenset({"capture", "debug", "prun", "time"})
"""Not `timeit`: what its cell defines is gone afterwards."""
_CELL_MAGIC = re.compile(r"(?:[ \t]*(?:#.*)?\n)*[ \t]*%%(\w+)")
_MAGIC = re.compile(
    r"""[ \t]*(?:
        [%!?]                                                   # %time, !ls, ?name
      | [\w.,() \t]+(?:\[[^]=\#]*\][ \t]*)*=[ \t]*[%!]          # files = !ls
      | [\w.*[\]]+\?\??[ \t]*$                                  # name?
      | (?:cat|cd|conda|cp|env|ls|mkdir|mv|pip|rm|run           # magics work without their sign too
          |autoreload|load_ext|matplotlib|time|timeit)[ \t]+
        (?!(?:and|or|if|in|is|not)\b)(?:[\w~$'"]|[-./]+[\w/]|\.\.|[./][ \t]*$)
    )""",
    re.VERBOSE,
)
_WRITES_SCRIPT = re.compile(r"""%%(?:write)?file\s+(?:(-a|--append)\s+)?["']?(.+\.py)["']?(?:\s+(-a|--append))?""")


class WrittenScript(NamedTuple):
    name: str
    appends: bool
    line: int
    """The index of the line with the magic."""


def written_script(lines: list[str]) -> WrittenScript | None:
    """The Python file that a cell saves with `%%writefile`."""
    first = next((index for index, line in enumerate(lines) if line.strip()[:1] not in ("", "#")), 0)
    match = _WRITES_SCRIPT.fullmatch(lines[first].strip())
    return WrittenScript(match[2], bool(match[1] or match[3]), first) if match else None


def magic_lines(lines: list[str]) -> set[int]:
    """The indices of the lines to pass over."""
    cell_magic = _CELL_MAGIC.match("\n".join(lines))
    if cell_magic and cell_magic[1] not in _PYTHON_CELL_MAGICS:
        return set(range(len(lines)))
    magics: set[int] = set()
    statement_start = 0
    for index, line in enumerate(lines):
        goes_on = index - 1 in magics and lines[index - 1].endswith("\\")
        if goes_on or (_MAGIC.match(line) and _is_complete(lines[statement_start:index])):
            magics.add(index)
            statement_start = index + 1
    return magics


def _is_complete(lines: list[str]) -> bool:
    """Whether the next line starts a statement, rather than going on with a string or a bracket."""
    masked = mask_literals("\n".join([*lines, ""]))
    in_brackets = sum(map(masked.count, "([{")) > sum(map(masked.count, ")]}"))
    return not in_brackets and not masked.endswith(("$", "\\\n"))
