"""Set the ranks' wall clocks apart, so that a name made from the time never agrees between them by luck.

Only the user's code sees the skew. Durations are unchanged.
"""

from __future__ import annotations

import ctypes
import gc
import sys
import time
from functools import partial
from typing import Any

from . import locations, settings
from .patching import Function, override, when_imported

PLACEHOLDER = "<time>"
_MOST_READINGS = 200

_skew_s = 0
_readings: set[str] = set()
"""The texts that the user's code has made of the time, or can be expected to."""
_time, _strftime, _localtime = time.time, time.strftime, time.localtime


def install() -> None:
    converters = {name: partial(_convert, getattr(time, name)) for name in ("localtime", "gmtime", "ctime")}
    # Like a built-in function, a `partial` does not become a method when it is put in a class.
    override(time, locations.in_user_code, {"time": partial(_seconds), "strftime": partial(_format), **converters})
    when_imported("datetime", _patch_datetime)


def set_rank(rank: int) -> None:
    global _skew_s
    _skew_s = rank * settings.current().clock_skew_s


def masked(path: str) -> str | None:
    """The path, up to its first part that was made from this process's clock, with a placeholder for the time."""
    for reading in sorted(_readings, key=len, reverse=True):
        before, found, after = path.partition(reading)
        if found:
            return before + PLACEHOLDER + after.partition("/")[0]
    return None


def _note(*texts: str) -> None:
    if len(_readings) < _MOST_READINGS:
        _readings.update(text for text in texts if sum(map(str.isdigit, text)) >= 4)


def _seconds() -> float:
    """A bare `time.time()` is left alone: scripts compare it with the times of files, and with other ranks'."""
    from . import syntax

    if not syntax.formats_the_time(sys._getframe(1)):
        return _time()
    now = _time() + _skew_s
    _note(str(now), str(int(now)), str(round(now)))
    return now


def _convert(convert: Function, seconds: float | None = None) -> Any:
    return convert(_time() + _skew_s if seconds is None else seconds)


def _format(pattern: str, moment: Any = None) -> str:
    """`datetime.strftime` calls this too."""
    text = _strftime(pattern, _localtime(_time() + _skew_s) if moment is None else moment)
    _note(text)
    return text


def _patch_datetime(module: Any) -> None:
    """The class is changed in place: pickle, YAML and pydantic would not know a substitute for it."""
    members = gc.get_referents(module.datetime.__dict__)[0]

    def read(original: Any, cls: type, *args: Any, **kwargs: Any) -> Any:
        now = original.__get__(None, cls)(*args, **kwargs)
        if locations.in_user_code(sys._getframe(1)):
            now += module.timedelta(seconds=_skew_s)
            _note(str(now), now.isoformat(), now.isoformat(timespec="seconds"), str(int(now.timestamp())))
        return now

    for name in ("now", "utcnow"):
        members[name] = classmethod(partial(read, members[name]))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(module.datetime))
