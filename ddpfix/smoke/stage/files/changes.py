"""Changes to the script's view of the files. All of them land in the upper layer."""

from __future__ import annotations

import errno
import os
import stat
import threading
from contextlib import suppress

from . import disk, layers, listing
from .layers import Spot, failure


def writable(spot: Spot, keep_content: bool = True) -> str:
    """The path on disk at which this entry may be changed or created."""
    if not spot.upper:
        _make_folder(os.path.dirname(spot.upper_path))
        if spot.lower == stat.S_IFDIR:
            _make_folder(spot.upper_path)
        elif spot.lower:
            _copy_up(spot, keep_content)
    return spot.upper_path


def vacant(spot: Spot) -> str:
    if spot.kind:
        raise failure(errno.EEXIST)
    return writable(spot)


def remove_file(spot: Spot) -> None:
    if spot.kind in (0, stat.S_IFDIR):
        raise failure(errno.EISDIR if spot.kind else errno.ENOENT)
    _hide(spot)
    if spot.upper:
        disk.unlink(spot.upper_path)


def remove_folder(spot: Spot) -> None:
    if listing.entries(spot):
        raise failure(errno.ENOTEMPTY)
    _hide(spot)
    if spot.upper:
        disk.rmdir(spot.upper_path)


def move(source: Spot, target: Spot) -> None:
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


def _hide(spot: Spot) -> None:
    if spot.lower:
        folder = spot.parent
        writable(folder)
        _make_folder(folder.markers)
        os.close(disk.open(f"{folder.markers}/{os.path.basename(spot.path)}", os.O_WRONLY | os.O_CREAT, 0o600))


def _make_folder(path: str) -> None:
    try:
        disk.mkdir(path)
    except FileNotFoundError:
        _make_folder(os.path.dirname(path))
        _make_folder(path)
    except FileExistsError:
        pass


def _copy_up_tree(spot: Spot) -> None:
    writable(spot)
    if spot.kind == spot.lower == stat.S_IFDIR:
        for name in listing.entries(spot):
            _copy_up_tree(layers.child(spot, name))


def _copy_up(spot: Spot, keep_content: bool) -> None:
    """Where two ranks copy at once, the first copy stands."""
    if spot.lower == stat.S_IFLNK:
        with suppress(FileExistsError):
            disk.symlink(disk.readlink(spot.path), spot.upper_path)
        return
    original = disk.lstat(spot.path)
    draft = f"{layers.SCRATCH}/copy-{os.getpid()}-{threading.get_ident()}"
    with open(draft, "wb") as copy:
        if keep_content and spot.lower == stat.S_IFREG:
            with disk.FileIO(spot.path) as content:
                copy.writelines(iter(lambda: content.read(1 << 20), b""))
    disk.chmod(draft, stat.S_IMODE(original.st_mode))
    disk.utime(draft, ns=(original.st_atime_ns, original.st_mtime_ns))
    with suppress(FileExistsError):
        disk.link(draft, spot.upper_path)
    disk.unlink(draft)
