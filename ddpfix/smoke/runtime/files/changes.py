"""Changes to the script's view of the files. All of them land in the upper layer."""

from __future__ import annotations

import errno
import os
import stat
import threading
from contextlib import suppress

from .. import disk, layers
from ..layers import ResolvedPath, failure
from . import listing


def writable(resolved: ResolvedPath, keep_content: bool = True) -> str:
    """The path on disk at which this entry may be changed or created."""
    if not resolved.upper:
        _make_folder(os.path.dirname(resolved.upper_path))
        if resolved.lower == stat.S_IFDIR:
            _make_folder(resolved.upper_path)
        elif resolved.lower:
            _copy_up(resolved, keep_content)
    return resolved.upper_path


def vacant(resolved: ResolvedPath) -> str:
    if resolved.kind:
        raise failure(errno.EEXIST)
    return writable(resolved)


def remove_file(resolved: ResolvedPath) -> None:
    if resolved.kind in (0, stat.S_IFDIR):
        raise failure(errno.EISDIR if resolved.kind else errno.ENOENT)
    _hide(resolved)
    if resolved.upper:
        disk.unlink(resolved.upper_path)


def remove_folder(resolved: ResolvedPath) -> None:
    if listing.entries(resolved):
        raise failure(errno.ENOTEMPTY)
    _hide(resolved)
    if resolved.upper:
        disk.rmdir(resolved.upper_path)


def move(source: ResolvedPath, target: ResolvedPath) -> None:
    if not source.kind:
        raise failure(errno.ENOENT)
    if source.path == target.path:
        return
    if target.path.startswith(source.path + "/"):
        raise failure(errno.EINVAL)
    if source.path.startswith(target.path + "/"):
        raise failure(errno.ENOTEMPTY)
    if target.kind and (source.kind == stat.S_IFDIR) != (target.kind == stat.S_IFDIR):
        raise failure(errno.ENOTDIR if source.kind == stat.S_IFDIR else errno.EISDIR)
    if target.kind == stat.S_IFDIR and listing.entries(target):
        raise failure(errno.ENOTEMPTY)
    _copy_up_tree(source)
    _make_folder(os.path.dirname(target.upper_path))
    # In this order, another rank never finds the target missing or the source's old content back.
    _hide(source)
    disk.rename(source.upper_path, target.upper_path)
    _hide(target)


def _hide(resolved: ResolvedPath) -> None:
    if resolved.lower:
        folder = resolved.parent
        writable(folder)
        _make_folder(folder.whiteouts)
        os.close(disk.open(f"{folder.whiteouts}/{os.path.basename(resolved.path)}", os.O_WRONLY | os.O_CREAT, 0o600))


def _make_folder(path: str) -> None:
    try:
        disk.mkdir(path)
    except FileNotFoundError:
        _make_folder(os.path.dirname(path))
        _make_folder(path)
    except FileExistsError:
        pass


def _copy_up_tree(resolved: ResolvedPath) -> None:
    writable(resolved)
    if resolved.kind == resolved.lower == stat.S_IFDIR:
        for name in listing.entries(resolved):
            _copy_up_tree(layers.child(resolved, name))


def _copy_up(resolved: ResolvedPath, keep_content: bool) -> None:
    """Where two ranks copy at once, the first copy stands."""
    if resolved.lower == stat.S_IFLNK:
        with suppress(FileExistsError):
            disk.symlink(disk.readlink(resolved.path), resolved.upper_path)
        return
    original = disk.lstat(resolved.path)
    draft = f"{layers.SCRATCH}/copy-{os.getpid()}-{threading.get_ident()}"
    with open(draft, "wb") as copy:
        if keep_content and resolved.lower == stat.S_IFREG:
            with disk.FileIO(resolved.path) as content:
                copy.writelines(iter(lambda: content.read(1 << 20), b""))
    disk.chmod(draft, stat.S_IMODE(original.st_mode))
    disk.utime(draft, ns=(original.st_atime_ns, original.st_mtime_ns))
    with suppress(FileExistsError):
        disk.link(draft, resolved.upper_path)
    disk.unlink(draft)
