"""Find a path in the two layers that make up the script's view of the files.

The lower layer is the real file system, which is only read. The upper layer is a folder in the launch's scratch space
that mirrors it from the root, and holds all that was written. A whiteout hides a lower entry that was removed, with all
beneath it. This state is on disk alone, so every process of the launch has the same view.
"""

from __future__ import annotations

import errno
import fcntl
import hashlib
import os
import stat
import sys
from functools import lru_cache
from typing import Any, NamedTuple

from . import disk, settings

SCRATCH = settings.current().scratch
UPPER = SCRATCH + "/upper"
NOWHERE = SCRATCH + "/nowhere"
"""A folder that does not exist."""
_DIRECT = (SCRATCH + "/", *settings.SYSTEM_FOLDERS)
_LIBRARIES = tuple(folder + "/" for folder in settings.current().libraries)
_MOST_LINKS = 40

_lower_folders: set[str] = set()


class ResolvedPath(NamedTuple):
    """A path free of links, with the type of its entry in each layer: one of `stat.S_IF*`, or 0 for none."""

    path: str
    upper: int
    lower: int

    @property
    def kind(self) -> int:
        return self.upper or self.lower

    @property
    def upper_path(self) -> str:
        return self.path if is_direct(self.path) else UPPER + self.path

    @property
    def readable_path(self) -> str:
        """Where it is on disk. A folder in both layers keeps its real identity."""
        if self.lower and self.upper in (0, stat.S_IFDIR):
            return self.path or "/"
        return self.upper_path

    @property
    def whiteouts(self) -> str:
        """The folder that has a whiteout for each removed entry of this one."""
        return _whiteouts(self.path)

    @property
    def parent(self) -> ResolvedPath:
        return locate(os.path.dirname(self.path) or "/")


_ROOT = ResolvedPath("", stat.S_IFDIR, stat.S_IFDIR)


def failure(code: int) -> OSError:
    return OSError(code, os.strerror(code))


def is_direct(path: str) -> bool:
    """Whether a path is used as it is: scratch space, devices, and the libraries' bytecode, which is slow to redo."""
    if path.startswith(_DIRECT):
        return not (path + "/").startswith("/dev/shm/")
    return "/__pycache__" in path and path.startswith(_LIBRARIES)


def as_seen(path: str) -> str:
    """The script's name for a path on disk."""
    return path[len(UPPER) :] if path.startswith(UPPER + "/") else path


def path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, getattr(fcntl, "F_GETPATH", 50), bytes(1024)).rstrip(b"\0"))
    os.fstat(descriptor)  # For the right error.
    return disk.readlink(f"/proc/self/fd/{descriptor}")


def locate(path: Any, dir_fd: int | None = None, follow: bool = True) -> ResolvedPath:
    """Resolve a path as the kernel would, but through both layers. Only its last part may be missing."""
    text = os.fsdecode(path)
    if not text:
        raise failure(errno.ENOENT)
    if not text.startswith("/"):
        text = f"{disk.getcwd() if dir_fd is None else path_of(dir_fd)}/{text}"
    must_be_folder = text.endswith(("/", "/."))
    here, names = _shortcut(text) or (_ROOT, _names_last_first(text))
    links = 0
    while names:
        name = names.pop()
        resolved = here.parent if name == ".." else child(here, name)
        if resolved.path == UPPER:
            here = _ROOT
        elif resolved.path.startswith(_DIRECT[1:]) and is_direct(
            resolved.path
        ):  # Its links are the kernel's to follow.
            whole = "/".join([resolved.path, *reversed(names)])
            return ResolvedPath(whole, _kind(whole), 0)
        elif resolved.kind == stat.S_IFLNK and (names or follow or must_be_folder):
            links += 1
            if links > _MOST_LINKS:
                raise failure(errno.ELOOP)
            target = disk.readlink(resolved.readable_path)
            here = _ROOT if target.startswith("/") else here
            names += _names_last_first(target)
        elif resolved.kind != stat.S_IFDIR and (names or (must_be_folder and resolved.kind)):
            raise failure(errno.ENOTDIR if resolved.kind else errno.ENOENT)
        else:
            here = resolved
    return here


def _shortcut(path: str) -> tuple[ResolvedPath, list[str]] | None:
    """Importing torch makes some 25,000 lookups. Most are in a known real folder, near which nothing was written."""
    folder, _, name = path.rpartition("/")
    if folder not in _lower_folders:
        return None
    end = 0
    while end != -1:
        end = folder.find("/", end + 1)
        ancestor = folder if end == -1 else folder[:end]
        if _has(_whiteout(ancestor)):
            break
        if not _has(UPPER + ancestor):
            return ResolvedPath(folder, 0, stat.S_IFDIR), _names_last_first(name)
    return None


def child(folder: ResolvedPath, name: str) -> ResolvedPath:
    path = f"{folder.path}/{name}"
    if is_direct(path):
        return ResolvedPath(path, _kind(path), 0)
    upper = _kind(UPPER + path) if folder.upper else 0
    lower = _lower_kind(path) if folder.lower == stat.S_IFDIR else 0
    if lower and folder.upper and _has(_whiteout(path)):
        lower = 0
    return ResolvedPath(path, upper, lower)


def exists_only_in_overlay(path: str) -> bool:
    """Whether the path, or the folder that it names, is one that only the upper layer has."""
    try:
        resolved = locate(path)
        named = (resolved, resolved.parent) if "/" in path else (resolved,)
        return any(each.upper and not each.lower and not is_direct(each.path) for each in named)
    except (OSError, ValueError):
        return False


def _names_last_first(path: str) -> list[str]:
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


@lru_cache(maxsize=4096)
def _whiteouts(folder: str) -> str:
    return f"{SCRATCH}/removed/{hashlib.sha256(os.fsencode(folder)).hexdigest()}"


def _whiteout(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{_whiteouts(folder)}/{name}"


def _has(path: str) -> bool:
    return disk.access(path, os.F_OK)


def _kind(path: str) -> int:
    try:
        return stat.S_IFMT(disk.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return 0


def _lower_kind(path: str) -> int:
    if path in _lower_folders:
        return stat.S_IFDIR
    kind = _kind(path)
    if kind == stat.S_IFDIR:
        _lower_folders.add(path)
    return kind
