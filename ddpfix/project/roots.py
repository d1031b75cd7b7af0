"""Which projects the paths on a command line lie in, and whose settings count."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ddpfix.project.errors import InputError, cause_of


class Roots(NamedTuple):
    project: Path
    settings: Path
    """The folder of the nearest `pyproject.toml`; the project's, if there is none."""


def group_by_roots(paths: Sequence[str | Path]) -> dict[Roots, list[Path]]:
    """The absolute paths, in groups that are analysed together. A path inside another goes with that one."""
    found: dict[Path, Roots] = {}
    for target in sorted({_existing(path) for path in paths}):
        outer = next((found[folder] for folder in target.parents if folder in found), None)
        found[target] = outer or _roots_of(target if target.is_dir() else target.parent)
    groups: dict[Roots, list[Path]] = {}
    for target, roots in found.items():
        groups.setdefault(roots, []).append(target)
    return groups


def outer_settings(roots: Roots) -> list[Path]:
    """The folders further up whose `exclude` holds too: as far as the project that the user is working in."""
    here = _roots_of(Path.cwd()).project
    top = here if roots.project.is_relative_to(here) else roots.project
    return [folder for folder in roots.settings.parents if folder.is_relative_to(top) and _has_settings(folder)]


def holds_home(folder: Path) -> bool:
    """Whether this is the user's home folder, or one above it."""
    return Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(os.path.realpath(folder))


def is_marked(folder: Path) -> bool:
    return _is_repository(folder) or _has_settings(folder)


def _existing(path: str | Path) -> Path:
    try:
        os.stat(path)
    except OSError as error:
        raise InputError(f"{path}: {cause_of(error)}") from None
    return Path(os.path.abspath(path))


def _roots_of(folder: Path) -> Roots:
    above = (folder, *folder.parents)
    nearest = next(filter(is_marked, above), None)
    if nearest is None:
        root = _unmarked_root(folder)
        return Roots(root, root)
    repository = next(filter(_is_repository, above), nearest)
    # A repository in the home folder is there for the dotfiles, and not for the projects below it.
    return Roots(nearest if holds_home(repository) else repository, nearest)


def _unmarked_root(folder: Path) -> Path:
    if folder.is_relative_to(Path.cwd()) and not holds_home(Path.cwd()):
        return Path.cwd()
    while os.path.exists(folder / "__init__.py") and folder != folder.parent:
        folder = folder.parent
    return folder


def _is_repository(folder: Path) -> bool:
    return os.path.exists(folder / ".git")


def _has_settings(folder: Path) -> bool:
    return os.path.exists(folder / "pyproject.toml")
