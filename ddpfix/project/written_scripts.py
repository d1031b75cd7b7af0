"""The paths of the scripts that a notebook saves with `%%writefile`, which the analysis sees as files of their own."""

from __future__ import annotations

import os
from collections.abc import Container
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple


class InNotebook(NamedTuple):
    notebook: Path
    position: int
    """In `Notebook.scripts`."""


def may_write_scripts(notebook: bytes) -> bool:
    return b"%%writefile" in notebook or b"%%file" in notebook


def path_for(name: str, notebook: Path, root: Path, taken: Container[Path]) -> Path:
    """Where the script would be saved, so that imports find it. If a file is there, a name beside it."""
    wanted = Path(os.path.normpath(notebook.parent / name))
    if not wanted.is_relative_to(root):
        wanted = notebook.with_name(wanted.name)
    others = (wanted.with_name(f"{wanted.stem}@{notebook.stem}-{number}.py") for number in count(1))
    return next(path for path in chain([wanted], others) if path not in taken and not os.path.lexists(path))
