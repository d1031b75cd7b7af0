"""Where a log's frames are in the project, though the job ran on another machine, or from another version."""

from __future__ import annotations

import ast
import operator
import os
import re
from difflib import get_close_matches
from itertools import takewhile
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ddpfix.diagnose.failure import Frame
from ddpfix.project import Project

_MARKED_LINE = re.compile(r"(?:\u2771|-+>) *\d+ ")  # rich and IPython show several lines, and mark the one
_SHORTEST_CERTAIN = 8
"""A shorter line, such as `)` or `pass`, may be in other output by chance."""


class SourceLine(NamedTuple):
    path: Path
    line: int


def locate(frame: Frame, project: Project) -> SourceLine | None:
    """Among files of one name, the source text decides, then the function, then the longer end of the path."""
    candidates = []
    for path, depth in files_named(frame.path, project).items():
        is_whole_path = depth >= len(Path(os.path.relpath(path, project.root)).parts)
        if frame.is_installed and not _is_installed_copy(frame, depth):
            continue
        scope = _lines_of(frame.function, path, project)
        line = _line_with_text(frame, path, scope, project)
        if line is not None or (scope and (is_whole_path or depth > 1)):
            best = line or _likeliest_line(frame, path, scope, project)
            candidates.append(((line is not None, bool(scope), depth, is_whole_path), SourceLine(path, best)))
    return max(candidates, key=lambda pair: pair[0])[1] if candidates else None


def files_named(logged: str, project: Project) -> dict[Path, int]:
    """The files that a path may mean, each with the number of parts at its end that are the same."""
    parts = PurePosixPath(logged).parts[::-1]
    named = [path for path in project.files if parts and path.name == parts[0]]
    return {path: sum(takewhile(bool, map(operator.eq, parts, path.parts[::-1]))) for path in named}


def _is_installed_copy(frame: Frame, depth: int) -> bool:
    """The project may be installed where it ran. But its `module.py` is not torch's."""
    _, is_package, name = frame.path.rpartition("-packages/")
    return bool(is_package) and depth >= name.count("/") + 1


def _lines_of(function: str, path: Path, project: Project) -> list[int]:
    """Those of every function of this name. Empty if there is none."""
    if not function or function.startswith("<"):
        return list(range(1, len(project.source(path).lines) + 1))
    return [
        line
        for node in ast.walk(project.tree(path) or ast.Module([], []))
        # Markdown takes the underscores of `__init__` for bold.
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        and node.name in (function, f"__{function}__")
        for line in range(node.lineno, (node.end_lineno or node.lineno) + 1)
    ]


def _line_with_text(frame: Frame, path: Path, scope: list[int], project: Project) -> int | None:
    """The longest line that the log quotes, in the function if it is there, and nearest to the number in the log."""
    # Where a web page has dropped `<module>`, the first word of the source was read as the function.
    quoted = _quoted(frame)
    quoted += [] if scope else [_squeezed(frame.function) + text for text in quoted[:1] or [""]]
    lines, inside = project.source(path).lines, set(scope)
    found = [
        (number in inside, len(code), -abs(number - frame.line), number)
        for number, code in enumerate(map(_squeezed, lines), 1)
        if code and any(code == text or (len(code) >= _SHORTEST_CERTAIN and code in text) for text in quoted)
    ]
    return max(found)[-1] if found and (max(found)[0] or not scope) else None


def _likeliest_line(frame: Frame, path: Path, scope: list[int], project: Project) -> int:
    """For a line that has been edited since, or that the log does not quote."""
    lines = project.source(path).lines
    codes = {_squeezed(lines[number - 1]): number for number in scope}
    alike = [code for text in _quoted(frame)[:1] for code in get_close_matches(text, codes, n=1)]
    return codes[alike[0]] if alike else min(scope, key=lambda number: abs(number - frame.line))


def _quoted(frame: Frame) -> list[str]:
    marked = [text[mark.end() :].replace("\u2502", "") for text in frame.text if (mark := _MARKED_LINE.search(text))]
    return [_squeezed(text) for text in marked or frame.text]


def _squeezed(code: str) -> str:
    """Without what a formatter or a web page may have changed."""
    return "".join(code.partition("  #")[0].split()).replace("'", '"')
