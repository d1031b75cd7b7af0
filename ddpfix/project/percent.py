"""A script in the percent format, whose cells start with `# %%`. Editors run it through IPython, so it has magics."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from ddpfix.project import placeholders
from ddpfix.project.magics import magic_lines
from ddpfix.project.parsing import syntax_error
from ddpfix.project.source import Source

_CELL_START = re.compile(r"# ?%%")


@dataclass(frozen=True)
class PercentScript(Source):
    magics: list[str]

    @cached_property
    def lines(self) -> list[str]:
        return placeholders.restore(self.text, self.text, self.magics).split("\n")

    def encode(self, text: str) -> bytes:
        return super().encode(placeholders.restore(text, self.text, self.magics))


def with_magics_hidden(script: Source) -> Source:
    """The script itself, unless it has cells and it takes IPython to run them."""
    if not _CELL_START.search(script.text) or placeholders.has_marks(script.text):
        return script
    lines = script.lines
    starts = [index for index, line in enumerate(lines) if _CELL_START.match(line)]
    cells = zip([0, *starts], [*starts, len(lines)], strict=True)
    magics = {start + index for start, end in cells for index in magic_lines(lines[start:end])}
    magics = {index for index in magics if lines[index].strip() and index not in starts}
    if not starts or not magics or syntax_error(script.text) is None:
        return script
    return PercentScript(script.data, *placeholders.hide(lines, magics))
