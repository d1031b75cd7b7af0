"""Patterns in the syntax of `.gitignore`."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ddpfix.project.errors import InputError
from ddpfix.project.reading import head_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


@dataclass(frozen=True)
class IgnoreFile:
    """It is read at the first question, as a checkout in which every file is tracked raises none."""

    path: str
    folder: str
    """What its patterns are relative to, with a separator at the end."""

    def verdict(self, path: str) -> bool | None:
        """Whether it ignores this path, which ends in a separator if it is a folder. None if no pattern matches."""
        return self._spec.check_file(path[len(self.folder) :]).include if self._spec else None

    @cached_property
    def _spec(self) -> GitIgnoreSpec | None:
        """Like git, this passes over a file or a line that it cannot use."""
        lines = head_of(self.path, 10_000_000).decode("utf-8-sig", "surrogateescape").splitlines()
        lines = [line for line in lines if line.strip() and not line.startswith("#")]
        return _compile(lines) or _compile([line for line in lines if _compile([line])]) if lines else None


class Exclude:
    """The patterns of one `exclude`, which are relative to a folder."""

    def __init__(self, folder: Path, patterns: Sequence[str]) -> None:
        self._folder = os.path.join(folder, "")
        spec = _compile([pattern.removeprefix(".") if pattern.startswith("./") else pattern for pattern in patterns])
        if spec is None:
            wrong = next(pattern for pattern in patterns if _compile([pattern]) is None)
            raise InputError(f"{folder / 'pyproject.toml'}: {wrong!r} in tool.ddpfix.exclude is not a valid pattern")
        self._spec = spec

    def matches(self, path: Path) -> bool:
        name = str(path)
        return name.startswith(self._folder) and self._spec.match_file(name[len(self._folder) :])


def _compile(lines: list[str]) -> GitIgnoreSpec | None:
    from pathspec import GitIgnoreSpec

    try:
        return GitIgnoreSpec.from_lines(lines)
    except (ValueError, re.error):
        return None
