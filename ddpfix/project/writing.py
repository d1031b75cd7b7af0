"""Replacing files so that nothing is lost: all of a group, or none."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ddpfix.project.errors import cause_of


class Replacement(NamedTuple):
    path: Path
    old: bytes
    new: bytes


class WriteError(Exception):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(cause)
        self.path = path


def require_writable(group: Sequence[Replacement]) -> None:
    """Raise the `WriteError` that can be foreseen without writing."""
    for path, old, _ in group:
        with _as_write_error(path):
            # The mode counts for the superuser too: it says that the file is not meant to change.
            if not path.stat().st_mode & 0o222 or not os.access(path, os.W_OK):
                raise WriteError(path, "it is read-only")
            if not os.access(path.resolve().parent, os.W_OK):
                raise WriteError(path, "its folder is read-only")
            if path.read_bytes() != old:
                raise WriteError(path, "it has changed since it was read")


def replace_together(group: Sequence[Replacement]) -> None:
    """Give every file its new content, or raise `WriteError` and leave each as it was."""
    require_writable(group)
    with ExitStack() as temporaries:
        staged = [temporaries.enter_context(_staged(path, new)) for path, _, new in group]
        # Undoing must need no room on the disk, so the old contents are staged too.
        backups = [temporaries.enter_context(_staged(path, old)) for path, old, _ in group[:-1]]
        require_writable(group)
        with ExitStack() as undo:
            for index, (path, _, _) in enumerate(group):
                with _as_write_error(path):
                    os.replace(staged[index], path.resolve())
                if index < len(backups):
                    undo.callback(os.replace, backups[index], path.resolve())
            undo.pop_all()


@contextmanager
def _staged(path: Path, data: bytes) -> Iterator[str]:
    """A temporary file beside the one that `path` leads to, with its permissions and owner."""
    with _as_write_error(path):
        descriptor, name = tempfile.mkstemp(prefix=".ddpfix-", suffix=".tmp", dir=path.resolve().parent)
    try:
        with _as_write_error(path):
            with open(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            if hasattr(os, "chown"):
                with suppress(PermissionError):  # only the superuser may give a file away
                    os.chown(name, -1, path.stat().st_gid)
                    os.chown(name, path.stat().st_uid, -1)
            shutil.copystat(path, name)  # the mode, and extended attributes such as an access control list
            os.utime(name)
        yield name
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name)


@contextmanager
def _as_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, cause_of(error)) from None
