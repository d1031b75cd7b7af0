"""Replacing and creating files so that nothing is lost: all of a group, or none."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ddpfix.project.errors import cause_of


class Replacement(NamedTuple):
    path: Path
    old: bytes | None
    """None for a new file."""
    new: bytes


class WriteError(Exception):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(cause)
        self.path = path


def require_writable(group: Sequence[Replacement]) -> None:
    """Raise the `WriteError` that can be foreseen without writing."""
    for path, old, _ in group:
        with _as_write_error(path):
            if old is None and os.path.lexists(path):
                raise WriteError(path, "a file of that name has appeared since the project was read")
            # The mode counts for the superuser too: it says that the file is not meant to change.
            if old is not None and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
                raise WriteError(path, "it is read-only")
            if not os.access(path.resolve().parent, os.W_OK):
                raise WriteError(path, "its folder is read-only")
            if old is not None and path.read_bytes() != old:
                raise WriteError(path, "it has changed since it was read")


def replace_together(group: Sequence[Replacement]) -> None:
    """Give every file its new content, or raise `WriteError` and leave each as it was."""
    # New files go first, so that even a power cut leaves no import of a module that is missing.
    group = sorted(group, key=lambda file: file.old is not None)
    require_writable(group)
    with ExitStack() as temporaries:
        staged = [temporaries.enter_context(_staged(file, file.new)) for file in group]
        # Undoing must need no room on the disk, so the old contents are staged too.
        backups = {
            file.path: temporaries.enter_context(_staged(file, file.old)) for file in group[:-1] if file.old is not None
        }
        require_writable(group)
        with ExitStack() as undo:
            for (path, old, _), name in zip(group, staged, strict=True):
                with _as_write_error(path):
                    os.replace(name, path.resolve())
                if path in backups:
                    undo.callback(os.replace, backups[path], path.resolve())
                elif old is None:
                    undo.callback(os.unlink, path)
            undo.pop_all()


@contextmanager
def _staged(replacement: Replacement, data: bytes) -> Iterator[Path]:
    """A temporary file beside the one that is replaced, with its permissions and owner. A new one has its folder's."""
    path, is_new = replacement.path, replacement.old is None
    name = path.resolve().with_name(f".ddpfix-{os.urandom(8).hex()}.tmp")
    try:
        with _as_write_error(path):
            with open(name, "xb", opener=partial(os.open, mode=0o666 if is_new else 0o600)) as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            owner = (name.parent if is_new else path).stat()
            if hasattr(os, "chown"):
                with suppress(PermissionError):  # only the superuser may give a file away
                    os.chown(name, -1, owner.st_gid)
                    os.chown(name, owner.st_uid, -1)
            if not is_new:
                shutil.copystat(path, name)  # the mode, and extended attributes such as an access control list
                os.utime(name)
        yield name
    finally:
        with suppress(OSError):
            os.unlink(name)


@contextmanager
def _as_write_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(path, cause_of(error)) from None
