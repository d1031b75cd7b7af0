"""Record the files that a rank reads and writes, in order with its collectives."""

from __future__ import annotations

import fcntl
import os
import threading
from contextlib import suppress
from itertools import islice
from types import FrameType
from typing import Any

from .. import calls, clock, journal, layers, locations, settings
from ..patching import Function, when_imported, wrap

_LAUNCH = settings.current()
_HIDDEN_IN_HOME = os.path.join(os.path.realpath(os.path.expanduser("~")), ".")
_CACHES = () if _LAUNCH.start_folder.startswith(_HIDDEN_IN_HOME) else (_HIDDEN_IN_HOME,)
_NOT_THE_SCRIPTS = (*_CACHES, layers.SCRATCH + "/", *(folder + "/" for folder in _LAUNCH.libraries))
_PROBE_DEPTH = 4
"""The frames of `pathlib`, `os.path` or `glob` that may lie between the user's code and an operation."""

_rank_pid = 0
_recorded: dict[tuple[str, str], int] = {}
"""For each path and action, the collectives that had been made when it was last recorded."""


def install() -> None:
    for name in ("flock", "lockf"):
        wrap(fcntl, name, _lock)
    when_imported("multiprocessing.synchronize", _follow_waits)


def start() -> None:
    """This process is one of several ranks."""
    global _rank_pid
    _rank_pid = os.getpid()


def note(action: str, path: Any, dir_fd: int | None = None) -> None:
    """`action` is reads, writes, appends to, removes or makes."""
    if _rank_pid != os.getpid() or threading.current_thread() is not threading.main_thread():
        return
    note_probe()
    try:
        resolved = layers.locate(path, dir_fd, follow=action != "removes").path
    except OSError:  # Its folder is missing, perhaps because another rank is to make it.
        resolved = os.path.abspath(os.fsdecode(path))
    if not _is_the_scripts(resolved) or _recorded.get((resolved, action)) == calls.total:
        return
    frames = locations.library_frames()
    # What a library does as it is imported, such as building a cache, is its own affair.
    if not any(frame.f_code.co_filename.startswith("<frozen importlib") for frame in frames):
        _recorded[resolved, action] = calls.total
        journal.write(
            "file",
            action=action,
            path=resolved,
            masked=clock.masked(resolved),
            is_guarded=calls.synchronized_otherwise(),
            by_library=bool(frames) and locations.outside_torch(frames[-1]),
            location=locations.here(),
        )


def note_probe() -> None:
    """A rank that polls for a file orders its accesses without a collective."""
    if _rank_pid == os.getpid() and not calls.synchronized_otherwise():
        caller = next(filter(locations.in_user_code, islice(locations.outer_frames(), _PROBE_DEPTH)), None)
        if caller and _polls(caller):
            calls.note_other_synchronization()


def _polls(frame: FrameType) -> bool:
    from .. import syntax

    return syntax.polls(frame.f_code.co_filename, frame.f_lineno)


def _is_the_scripts(path: str) -> bool:
    if path.startswith((_LAUNCH.temporary + "/", "/dev/shm/")):
        return True
    return not path.startswith((*_NOT_THE_SCRIPTS, *settings.SYSTEM_FOLDERS)) and "/__pycache__" not in path


def _lock(lock: Function, file: Any, *args: Any) -> Any:
    if _rank_pid == os.getpid():
        with suppress(OSError):
            path = layers.as_seen(layers.path_of(file if isinstance(file, int) else file.fileno()))
            journal.write("locked", path=path)
            calls.note_other_synchronization()
    return lock(file, *args)


def _follow_waits(synchronize: Any) -> None:
    for owner, name in ((synchronize.Barrier, "wait"), (synchronize.Event, "wait")):
        wrap(owner, name, wait_otherwise)


def wait_otherwise(wait: Function, *args: Any, **kwargs: Any) -> Any:
    if locations.user_is_calling():
        calls.note_other_synchronization()
    return wait(*args, **kwargs)
