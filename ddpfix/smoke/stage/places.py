"""Tell the user's code from that of libraries, and find the line of it that is running."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from types import FrameType
from typing import Iterable, Iterator, NamedTuple

from . import settings

_STAGE = (os.path.dirname(os.path.abspath(__file__)) + os.sep, settings.BOOT + os.sep)


class Place(NamedTuple):
    path: str
    line: int


def is_inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder + os.sep)


def is_stage(filename: str) -> bool:
    return filename.startswith(_STAGE)


def is_users(filename: str, launch: settings.Settings) -> bool:
    if filename.startswith("<") or is_stage(filename) or not filename.endswith((".py", launch.own_code)):
        return False
    path = os.path.normpath(os.path.join(launch.start_folder, filename))
    if is_inside(path, launch.own_code):
        return True
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not installed and not any(is_inside(path, folder) for folder in (launch.scratch, *launch.libraries))


def last_users(innermost_first: Iterable[tuple[str, int]], launch: settings.Settings) -> Place | None:
    for filename, line in innermost_first:
        if is_users(filename, launch):
            return Place(os.path.normpath(os.path.join(launch.start_folder, filename)), line)
    return None


def outer_frames() -> Iterator[FrameType]:
    """The running frames that are not the stage's, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if not is_stage(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def here() -> Place | None:
    return last_users(((frame.f_code.co_filename, frame.f_lineno) for frame in outer_frames()), settings.current())


@lru_cache(maxsize=None)
def _is_users_here(filename: str) -> bool:
    return is_users(filename, settings.current())


def in_users_code(frame: FrameType) -> bool:
    return _is_users_here(frame.f_code.co_filename)


def outside_torch(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] != "torch"
