"""Tell the user's code from that of libraries, and find the line of it that is running."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from itertools import takewhile
from types import FrameType
from typing import Iterable, Iterator, NamedTuple

from . import settings

_RUNTIME = (os.path.dirname(os.path.abspath(__file__)) + os.sep, settings.BOOT + os.sep)


class Location(NamedTuple):
    path: str
    line: int


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def is_runtime(filename: str) -> bool:
    return filename.startswith(_RUNTIME)


def is_user_file(filename: str, launch: settings.Settings) -> bool:
    if filename.startswith("<") or is_runtime(filename) or not filename.endswith((".py", launch.own_code)):
        return False
    path = os.path.normpath(os.path.join(launch.start_folder, filename))
    if is_inside(path, launch.own_code):
        return True
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not installed and not any(is_inside(path, folder) for folder in (launch.scratch, *launch.libraries))


def innermost_user_line(innermost_first: Iterable[tuple[str, int]], launch: settings.Settings) -> Location | None:
    for filename, line in innermost_first:
        if is_user_file(filename, launch):
            return Location(os.path.normpath(os.path.join(launch.start_folder, filename)), line)
    return None


def outer_frames() -> Iterator[FrameType]:
    """The running frames that are not the runtime's, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_runtime(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def library_frames() -> list[FrameType]:
    """Those that the user's innermost line has called, innermost first."""
    return list(takewhile(lambda frame: not in_user_code(frame), outer_frames()))


def here() -> Location | None:
    return innermost_user_line(
        ((frame.f_code.co_filename, frame.f_lineno) for frame in outer_frames()), settings.current()
    )


@lru_cache(maxsize=None)
def _is_user_file_here(filename: str) -> bool:
    return is_user_file(filename, settings.current())


def in_user_code(frame: FrameType) -> bool:
    return _is_user_file_here(frame.f_code.co_filename)


def user_is_calling() -> bool:
    frame = next(outer_frames(), None)
    return frame is not None and in_user_code(frame)


def outside_torch(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] != "torch"
