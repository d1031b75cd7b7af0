"""Which projects the paths on a command line lie in, and which files those hold."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ddpfix.project.errors import InputError, cause_of
from ddpfix.project.patterns import read_gitignore

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

    Ignores = tuple[tuple[str, GitIgnoreSpec], ...]
    """The `.gitignore` files in force, innermost first, each with its folder."""

SUFFIXES = (".py", ".ipynb")
SKIPPED_FOLDERS = frozenset(
    {".git", ".hg", ".svn", ".eggs", ".nox", ".tox", ".venv", ".ipynb_checkpoints"}
    | {"__pycache__", "__pypackages__", "node_modules", "site-packages", "dist-packages"}
)
ENVIRONMENT_MARKS = frozenset({"pyvenv.cfg", "conda-meta"})


def group_by_root(paths: Sequence[str | Path]) -> dict[Path, list[Path]]:
    """The root of each project, with the absolute paths that lie in it."""
    roots: dict[Path, Path] = {}
    for target in sorted({_existing(path) for path in paths}):
        outer = next((roots[folder] for folder in target.parents if folder in roots), None)
        roots[target] = outer or _root_of(target)
    groups: dict[Path, list[Path]] = {}
    for target, root in roots.items():
        groups.setdefault(root, []).append(target)
    return groups


def _existing(path: str | Path) -> Path:
    try:
        os.stat(path)
    except OSError as error:
        raise InputError(f"{path}: {cause_of(error)}") from None
    return Path(os.path.abspath(path))


def _root_of(target: Path) -> Path:
    folder = target if target.is_dir() else target.parent
    for candidate in (folder, *folder.parents):
        if os.path.exists(candidate / ".git") or os.path.exists(candidate / "pyproject.toml"):
            return candidate
    return Path.cwd() if folder.is_relative_to(Path.cwd()) else folder


@dataclass
class Listing:
    """The Python files of a project. A file with several names is listed once, under its own if that is here."""

    files: list[Path]
    chosen: set[Path]
    """Those that lie under the paths that were asked for."""
    unreadable: dict[Path, str]
    """The folders under those paths that cannot be listed, with the cause."""


def list_files(root: Path, targets: Sequence[Path]) -> Listing:
    """Walk the project. A target is taken even where the walk would have passed it over."""
    walk = _Walk()
    private = read_gitignore(root / ".git" / "info" / "exclude")
    walk.descend(str(root), ((os.path.join(root, ""), private),) if private else ())
    for target in targets:
        if not target.is_dir():
            walk.real_paths[str(target)] = os.path.realpath(target)
        elif str(target) not in walk.folders:
            walk.descend(str(target), ())

    names: dict[str, Path] = {}
    for name, real in sorted(walk.real_paths.items(), key=lambda pair: pair[0] != pair[1] and os.path.islink(pair[0])):
        names.setdefault(real, Path(name))
    chosen = {names[walk.real_paths[name]] for name in _under(targets, walk.real_paths)}
    unreadable = {Path(name): walk.unreadable[name] for name in _under(targets, walk.unreadable)}
    return Listing(sorted(names.values()), chosen, unreadable)


def _under(targets: Sequence[Path], names: Iterable[str]) -> list[str]:
    prefixes = tuple(os.path.join(target, "") for target in targets)
    return [name for name in names if (name + os.sep).startswith(prefixes)]


@dataclass
class _Walk:
    """Works on strings, which cost far less than `Path`s in a tree that also holds a data set."""

    real_paths: dict[str, str] = field(default_factory=dict)
    folders: set[str] = field(default_factory=set)
    unreadable: dict[str, str] = field(default_factory=dict)

    def descend(self, top: str, ignores: Ignores) -> None:
        """Collect the files below `top`. Links to folders are not followed, so there are no loops."""
        pending = [(top, os.path.realpath(top), ignores)]
        while pending:
            folder, real, ignores = pending.pop()
            entries = self._entries(folder)
            if folder != top and not ENVIRONMENT_MARKS.isdisjoint(entries):
                continue
            self.folders.add(folder)
            if ".gitignore" in entries and (spec := read_gitignore(Path(folder, ".gitignore"))):
                ignores = ((os.path.join(folder, ""), spec), *ignores)
            for name, entry in entries.items():
                if entry.is_dir(follow_symlinks=False):
                    if name not in SKIPPED_FOLDERS and not _is_ignored(entry.path + "/", ignores):
                        pending.append((entry.path, os.path.join(real, name), ignores))
                elif name.lower().endswith(SUFFIXES) and not _is_ignored(entry.path, ignores):
                    if not entry.is_symlink():
                        self.real_paths[entry.path] = os.path.join(real, name)
                    elif not name.startswith(".#") and not os.path.isdir(entry.path):  # ".#" is Emacs' lock
                        self.real_paths[entry.path] = os.path.realpath(entry.path)

    def _entries(self, folder: str) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in entries}
        except OSError as error:
            self.unreadable[folder] = f"cannot be listed: {cause_of(error)}"
            return {}


def _is_ignored(path: str, ignores: Ignores) -> bool:
    for folder, spec in ignores:
        verdict = spec.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False
