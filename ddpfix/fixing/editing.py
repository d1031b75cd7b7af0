"""Handing edits to the codemods."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from codemods.edits import Edit
from codemods.errors import EditError
from ddpfix.findings import Fix
from ddpfix.project import Project
from ddpfix.project.nesting import MAX_DEPTH, recursion_limit

_FRAMES_PER_LEVEL = 6


class FixFailed(Exception):
    """A fix cannot be made, or does not pass its checks. The text says why."""


def edits_by_file(fixes: Iterable[Fix]) -> dict[Path, list[Edit]]:
    edits = defaultdict(list)
    for fix in fixes:
        for path, edit in fix.edits:
            edits[path].append(edit)
    return edits


def edited_texts(project: Project, fixes: Iterable[Fix]) -> dict[Path, str]:
    """The new code of each file that the fixes edit. Nothing is verified here."""
    return {path: _edited_text(project, path, edits) for path, edits in edits_by_file(fixes).items()}


def _edited_text(project: Project, path: Path, edits: list[Edit]) -> str:
    from codemods.editor import apply_edits  # late, as it imports libcst

    try:
        with recursion_limit(sys.getrecursionlimit() + MAX_DEPTH * _FRAMES_PER_LEVEL):
            return apply_edits(project.text(path), edits)
    except (EditError, RecursionError) as error:
        raise FixFailed(str(error)) from None
