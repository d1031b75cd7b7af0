"""Put errors in the journal, with the last line of the user's code that they passed."""

from __future__ import annotations

import os
import re
import sys
import threading
import traceback
from contextlib import suppress
from types import TracebackType
from typing import Any, Iterator

from . import journal, layers, locations, settings
from .patching import Function, wrap

_LOST_PEER = r"Connection (closed|reset) by peer|Broken pipe.*gloo|gloo.*(Broken pipe|[Ss]ocket (unexpectedly )?closed)"
_TRACEBACK_LINE = r'File "(.+)", line (\d+)'


def install() -> None:
    wrap(sys, "excepthook", _on_uncaught)
    wrap(threading, "excepthook", _on_uncaught_in_thread)


def _on_uncaught(excepthook: Function, kind: type, error: BaseException, trace: TracebackType | None) -> None:
    record(error)
    excepthook(kind, error, error.__traceback__)


def _on_uncaught_in_thread(excepthook: Function, uncaught: Any) -> None:
    if is_failure(uncaught.exc_value):
        journal.write("thread_failed", error=describe(uncaught.exc_value))
    excepthook(uncaught)


def record(error: BaseException) -> None:
    """Note what ends this process, and take the runtime's frames out of the traceback that it will print."""
    if is_failure(error):
        journal.write("failed", error=describe(error))
    else:
        journal.write("exiting", location=_location(error))
    for link in _chain(error):
        link.__traceback__ = _without_runtime(link.__traceback__)


def is_failure(error: BaseException) -> bool:
    return error.code not in (None, 0) if isinstance(error, SystemExit) else not isinstance(error, GeneratorExit)


def in_flight() -> dict[str, Any] | None:
    """The error that is on its way out while a `finally` or the like runs."""
    error = sys.exc_info()[1]
    if error is None or error.__traceback__ is None or not is_failure(error):
        return None
    from . import syntax

    return None if syntax.recovers(error.__traceback__.tb_frame) else describe(error)


def describe(error: BaseException) -> dict[str, Any]:
    from . import emulation_errors  # Not before it is needed: every process would pay for the import.

    if isinstance(error, SystemExit) and isinstance(error.__context__, Exception):
        error = error.__context__  # As in `except Exception: log(); sys.exit(1)`.
    return {
        "message": summary(error),
        "location": _location(error),
        "traceback": [] if isinstance(error, SystemExit) else _frames(error),
        "output_size": _output_size(),
        "missing": emulation_errors.missing_feature(error),
        "lost_peer": any(re.search(_LOST_PEER, summary(link)) for link in _chain(error)),
    }


def summary(error: BaseException) -> str:
    if isinstance(error, SystemExit):
        return f"exited with status {error.code}" if isinstance(error.code, int) else f"exited: {error.code}"
    if isinstance(error, SyntaxError):
        return f"{type(error).__name__}: {error.msg}"
    text = "".join(traceback.format_exception_only(type(error), error)).strip()
    text = text.replace(layers.UPPER, "").replace(layers.NOWHERE, "")  # As the script knows the paths.
    if "Original Traceback" in text:  # A worker's error, raised again with its traceback as the text.
        return re.split(r"\n  .*(?=\n\S)", text)[-1].strip()
    return text


def _output_size() -> int | None:
    """Of the log, before any traceback is printed to it."""
    with suppress(OSError):
        if layers.path_of(2).startswith(settings.current().logs):
            return os.fstat(2).st_size
    return None


def _location(error: BaseException) -> locations.Location | None:
    return locations.innermost_user_line(reversed(_frames(error)), settings.current())


def _frames(error: BaseException) -> list[tuple[str, int]]:
    """The files and lines of a traceback, outermost first, on into the worker that raised the error."""
    lines = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename and error.lineno:
        lines.append((error.filename, error.lineno))
    elif type(error.__cause__).__name__.endswith("RemoteTraceback"):  # From a pool of processes.
        lines += [(path, int(line)) for path, line in re.findall(_TRACEBACK_LINE, str(error.__cause__))]
    elif "Original Traceback" in str(error):
        lines += [(path, int(line)) for path, line in re.findall(_TRACEBACK_LINE, str(error))]
    return [(path, line) for path, line in lines if not locations.is_runtime(path) and not path.startswith("<")]


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _without_runtime(trace: TracebackType | None) -> TracebackType | None:
    steps = []
    while trace:
        steps.append(trace)
        trace = trace.tb_next
    for step in reversed(steps):
        if not locations.is_runtime(step.tb_frame.f_code.co_filename):
            trace = TracebackType(trace, step.tb_frame, step.tb_lasti, step.tb_lineno)
    return trace
