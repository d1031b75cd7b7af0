"""Patterns in the syntax of `.gitignore`."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ddpfix.project.errors import InputError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


def read_gitignore(path: Path) -> GitIgnoreSpec | None:
    """The patterns in a file. Like git, this passes over a file or a line that it cannot use."""
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines() if path.is_file() else []
    except OSError:
        return None
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    return _compile(lines) or _compile([line for line in lines if _compile([line])]) if lines else None


def excluded(files: Iterable[Path], root: Path, patterns: tuple[str, ...]) -> set[Path]:
    """The files that the configuration's `exclude` names."""
    if not patterns:
        return set()
    spec = _compile([pattern.removeprefix(".") if pattern.startswith("./") else pattern for pattern in patterns])
    if spec is None:
        wrong = next(pattern for pattern in patterns if _compile([pattern]) is None)
        raise InputError(f"{root / 'pyproject.toml'}: {wrong!r} in tool.ddpfix.exclude is not a valid pattern")
    return {file for file in files if file.is_relative_to(root) and spec.match_file(file.relative_to(root))}


def _compile(lines: list[str]) -> GitIgnoreSpec | None:
    import re

    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):
        return None
