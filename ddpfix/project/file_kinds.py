"""Which files are Python, which say how scripts are launched, and which folders are not the project's own work."""

from __future__ import annotations

import os
import re
from typing import Literal

from ddpfix.project.reading import head_of

Kind = Literal["python", "launch"]

SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".eggs", ".nox", ".tox", ".venv", ".ipynb_checkpoints"}
    | {"__pycache__", "__pypackages__", "node_modules", "site-packages", "dist-packages"}
)
ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})

_LAUNCH_SUFFIXES = frozenset({"sh", "bash", "zsh", "slurm", "sbatch", "mk", "md", "rst", "yaml", "yml"})
_LAUNCH_NAMES = frozenset({"makefile", "gnumakefile", "readme", "readme.txt"})
_SHEBANG = re.compile(rb"(?:\xef\xbb\xbf)?#![^\r\n]*?[/ ](?:(?P<python>python(?:3[\d.]*)?|uv run)|(?:ba|z)?sh)(?!\S)")
COPIES = {"build": re.compile(r"lib(\..+)?|bdist\..+"), "wandb": re.compile(r"(offline-|dry)?run-.+|latest-run")}
"""Under the folder in which a tool works, the folders into which it copies the code."""


def kind_by_name(name: str) -> Kind | None:
    name = name.lower()
    if name.endswith((".py", ".ipynb")):
        return None if name.startswith(".#") else "python"  # ".#" is Emacs' lock
    _, dot, suffix = name.rpartition(".")
    return "launch" if (dot and suffix in _LAUNCH_SUFFIXES) or name in _LAUNCH_NAMES else None


def may_have_shebang(name: str) -> bool:
    """sbatch runs a job's file with the interpreter that it names, so that may be Python too."""
    return "." not in name or name.endswith((".slurm", ".sbatch"))


def kind_by_shebang(path: str) -> Kind | None:
    match = _SHEBANG.match(head_of(path, 256))
    return None if match is None else "python" if match["python"] else "launch"


def is_copy(parent: str, name: str) -> bool:
    """Whether this folder is one of those that setuptools or wandb copy the code into."""
    pattern = COPIES.get(os.path.basename(parent))
    return bool(pattern and pattern.fullmatch(name)) and not os.path.exists(os.path.join(parent, "__init__.py"))
