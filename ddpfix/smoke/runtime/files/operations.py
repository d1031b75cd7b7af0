"""Send Python's file operations through the layers. `shutil`, `pathlib`, `glob` and imports are built on these."""

from __future__ import annotations

import builtins
import errno
import io
import os
import stat
import sys
from functools import partial
from typing import Any, cast

from .. import disk, layers
from ..layers import ResolvedPath, failure, locate
from ..patching import Function, wrap, wrap_everywhere
from . import accesses, changes, listing

_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND


def install() -> None:
    operations: dict[str, Function] = {
        **dict.fromkeys(("stat", "access", "statvfs", "pathconf", "getxattr", "listxattr", "chdir"), _look),
        **dict.fromkeys(("lstat", "readlink"), partial(_look, follow=False)),
        **dict.fromkeys(("chmod", "chown", "chflags", "utime", "truncate", "setxattr", "removexattr"), _alter),
        **dict.fromkeys(("lchmod", "lchown", "lchflags"), partial(_alter, follow=False)),
        "fchmod": lambda _, fd, mode: os.chmod(fd, mode),
        "fchown": lambda _, fd, uid, gid: os.chown(fd, uid, gid),
        **dict.fromkeys(("mkdir", "mkfifo", "mknod"), _create),
        **dict.fromkeys(("remove", "unlink"), _remove),
        **dict.fromkeys(("rename", "replace"), _rename),
        **dict.fromkeys(("getcwd", "getcwdb"), _getcwd),
        "rmdir": _rmdir,
        "symlink": _symlink,
        "link": _link,
        "listdir": _listdir,
        "scandir": _scandir,
        "open": _open_descriptor,
    }
    originals = {name: getattr(os, name) for name in operations if hasattr(os, name)}
    holders = _early_importers()
    wrap_everywhere(os, {name: partial(_naming_paths, call) for name, call in operations.items()}, holders)
    for able in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        able.update([getattr(os, name) for name, original in originals.items() if original in able])
    wrap_everywhere(io, {"open": _open_file}, [builtins, *holders])
    for module in (io, sys.modules["_io"]):
        wrap(module, "open_code", lambda _, path: open(path, "rb"))  # noqa: SIM115
        module.FileIO = FileIO  # type: ignore[attr-defined]


def _early_importers() -> list[Any]:
    """The modules, and the classes of `pathlib` and `glob`, that may hold a real operation."""
    modules = [module for module in sys.modules.values() if module is not disk]
    members = [
        value for name in ("pathlib", "glob") if name in sys.modules for value in vars(sys.modules[name]).values()
    ]
    return [*modules, *(member for member in members if isinstance(member, type))]


def _naming_paths(operation: Function, original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """An error names the paths that the script gave, not those on disk."""
    try:
        return operation(original, *args, **kwargs)
    except OSError as error:
        given = [*args, *(kwargs[name] for name in ("path", "src", "dst") if name in kwargs)]
        paths = [os.fspath(path) if isinstance(path, os.PathLike) else path for path in given]
        if paths:
            error.filename = paths[0]
        if operation in (_rename, _link, _symlink):
            error.filename2 = paths[1]
        raise


def _existing(resolved: ResolvedPath) -> ResolvedPath:
    if not resolved.kind:
        raise failure(errno.ENOENT)
    return resolved


def _look(look: Function, path: Any, *args: Any, dir_fd: Any = None, follow: bool = True, **options: Any) -> Any:
    if isinstance(path, int):
        return look(path, *args, **options)
    accesses.note_probe()
    try:
        resolved = _existing(locate(path, dir_fd, options.get("follow_symlinks", follow)))
    except OSError:
        if look.__name__ == "access":
            return False
        raise
    on_disk = resolved.readable_path
    answer = look(os.fsencode(on_disk) if isinstance(os.fspath(path), bytes) else on_disk, *args, **options)
    if isinstance(answer, os.stat_result) and resolved.upper == resolved.lower == stat.S_IFDIR:
        return _modified_as(answer, disk.lstat(resolved.upper_path)) if resolved.path else answer
    return answer


def _modified_as(real: os.stat_result, written: os.stat_result) -> os.stat_result:
    """A new entry moves its folder's time. Imports go by that to notice a module that the script has written."""
    fields = [*real[: stat.ST_MTIME], written[stat.ST_MTIME], *real[stat.ST_MTIME + 1 :]]
    _, (_, finer) = cast(Any, real.__reduce__())
    return os.stat_result(fields, {**finer, "st_mtime": written.st_mtime, "st_mtime_ns": written.st_mtime_ns})


def _alter(alter: Function, path: Any, *args: Any, dir_fd: Any = None, follow: bool = True, **options: Any) -> None:
    if isinstance(path, int):
        on_disk = layers.path_of(path)
        if layers.is_direct(on_disk) or not on_disk.startswith("/"):
            alter(path, *args, **options)
            return
        path = on_disk  # A real file, opened for reading.
    resolved = _existing(locate(path, dir_fd, options.get("follow_symlinks", follow)))
    # A real folder keeps its mode and times. Truncating one is an error.
    if not resolved.kind == resolved.lower == stat.S_IFDIR or alter.__name__ == "truncate":
        alter(changes.writable(resolved), *args, **options)


def _create(create: Function, path: Any, *args: Any, dir_fd: Any = None, **options: Any) -> None:
    name = os.fsdecode(path)
    accesses.note("makes", name, dir_fd)
    create(changes.vacant(locate(name.rstrip("/") or name, dir_fd, follow=False)), *args, **options)


def _remove(_: Function, path: Any, *, dir_fd: Any = None) -> None:
    accesses.note("removes", path, dir_fd)
    changes.remove_file(locate(path, dir_fd, follow=False))


def _rmdir(_: Function, path: Any, *, dir_fd: Any = None) -> None:
    resolved = _existing(locate(path, dir_fd, follow=False))
    if resolved.kind != stat.S_IFDIR:
        raise failure(errno.ENOTDIR)
    changes.remove_folder(resolved)


def _rename(_: Function, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None) -> None:
    accesses.note("removes", src, src_dir_fd)
    accesses.note("writes", dst, dst_dir_fd)
    changes.move(locate(src, src_dir_fd, follow=False), locate(dst, dst_dir_fd, follow=False))


def _symlink(symlink: Function, src: Any, dst: Any, target_is_directory: bool = False, *, dir_fd: Any = None) -> None:
    symlink(src, changes.vacant(locate(dst, dir_fd, follow=False)))


def _link(
    link: Function, src: Any, dst: Any, *, src_dir_fd: Any = None, dst_dir_fd: Any = None, follow_symlinks: bool = True
) -> None:
    """The link is to a copy: a write through it must not reach the real file."""
    source = _existing(locate(src, src_dir_fd, follow_symlinks))
    target = changes.vacant(locate(dst, dst_dir_fd, follow=False))
    link(changes.writable(source), target, follow_symlinks=follow_symlinks)


def _getcwd(getcwd: Function) -> Any:
    on_disk = getcwd()
    seen = layers.as_seen(os.fsdecode(on_disk))
    return os.fsencode(seen) if isinstance(on_disk, bytes) else seen


def _folder(path: Any) -> ResolvedPath:
    accesses.note_probe()
    return locate(layers.path_of(path) if isinstance(path, int) else "." if path is None else path)


def _listdir(_: Function, path: Any = None) -> list[Any]:
    names = listing.entries(_folder(path))
    return [os.fsencode(name) for name in names] if isinstance(path, bytes) else list(names)


def _scandir(_: Function, path: Any = ".") -> listing.Scan:
    folder = _folder(path)
    given = "." if path is None else path if isinstance(path, int) else os.fspath(path)
    return listing.Scan(listing.Entry(given, folder, entry) for entry in listing.entries(folder).values())


def _open_descriptor(open_real: Function, path: Any, flags: int, mode: int = 0o777, *, dir_fd: Any = None) -> Any:
    exclusive = flags & os.O_CREAT and flags & os.O_EXCL
    if action := _action(flags):
        accesses.note(action, path, dir_fd)
    resolved = locate(path, dir_fd, follow=not (exclusive or flags & os.O_NOFOLLOW))
    if not flags & os.O_CREAT:
        _existing(resolved)
    if exclusive:
        on_disk = changes.vacant(resolved)
    elif flags & _WRITING and resolved.kind in (0, stat.S_IFREG, stat.S_IFDIR):
        on_disk = changes.writable(resolved, keep_content=not flags & os.O_TRUNC)
    else:
        on_disk = resolved.readable_path
    return open_real(on_disk, flags, mode)


def _action(flags: int) -> str | None:
    """None for a file that is updated in place or made exclusively: ranks do that to cooperate."""
    if flags & os.O_TRUNC:
        return "writes"
    return "appends to" if flags & os.O_APPEND else None if flags & _WRITING else "reads"


def _opener(path: Any, flags: int) -> int:
    return os.open(path, flags, 0o666)


def _open_file(open_real: Function, file: Any, *args: Any, **options: Any) -> Any:
    """With an opener, the file object keeps the name that the script gave."""
    if len(args) < 7 and options.get("opener") is None:
        options["opener"] = _opener
    return open_real(file, *args, **options)


class _AnyFileIO(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, disk.FileIO) if cls is FileIO else super().__instancecheck__(instance)


class FileIO(disk.FileIO, metaclass=_AnyFileIO):  # type: ignore[metaclass]
    def __init__(self, file: Any, mode: str = "r", closefd: bool = True, opener: Any = None) -> None:
        super().__init__(file, mode, closefd, opener or _opener)
