"""List a folder through both layers."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import suppress
from typing import Any, Iterable

from .. import disk
from ..layers import ResolvedPath, failure


def entries(folder: ResolvedPath) -> dict[str, os.DirEntry[str]]:
    if not folder.kind:
        raise failure(errno.ENOENT)
    if folder.lower != stat.S_IFDIR:
        return _scan(folder.readable_path)
    found = _scan(folder.path or "/")
    if folder.upper:
        with suppress(FileNotFoundError):
            for name in disk.listdir(folder.whiteouts):
                found.pop(name, None)
        for name, entry in _scan(folder.upper_path).items():
            if not (name in found and entry.is_dir(follow_symlinks=False)):
                found[name] = entry
    return found


def _scan(path: str) -> dict[str, os.DirEntry[str]]:
    with disk.scandir(path) as scan:
        return {entry.name: entry for entry in scan}


class Entry:
    """An `os.DirEntry` that has the script's name for its path, and follows links through both layers."""

    def __init__(self, given: Any, folder: ResolvedPath, entry: os.DirEntry[str]) -> None:
        self.name: Any = os.fsencode(entry.name) if isinstance(given, bytes) else entry.name
        self.path = self.name if given is None or isinstance(given, int) else os.path.join(given, self.name)
        self.inode, self.is_symlink = entry.inode, entry.is_symlink
        self._entry = entry
        self._whole_path = f"{folder.path}/{entry.name}"

    def stat(self, *, follow_symlinks: bool = True) -> os.stat_result:
        return os.stat(self._whole_path, follow_symlinks=follow_symlinks)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return os.path.isdir(self._whole_path)
        return self._entry.is_dir(follow_symlinks=False)

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        if follow_symlinks and self.is_symlink():
            return os.path.isfile(self._whole_path)
        return self._entry.is_file(follow_symlinks=False)

    def is_junction(self) -> bool:
        return False

    def __fspath__(self) -> Any:
        return self.path

    def __repr__(self) -> str:
        return f"<DirEntry {self.name!r}>"


class Scan:
    """What `os.scandir` returns."""

    def __init__(self, found: Iterable[Entry]) -> None:
        self._found = iter(found)

    def __iter__(self) -> Scan:
        return self

    def __next__(self) -> Entry:
        return next(self._found)

    def __enter__(self) -> Scan:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._found = iter(())
