"""A progress bar that appears only in a terminal, and only once a run has proved long."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_DELAY_S = 0.5
_REFRESH_S = 0.1


class ProgressBar:
    """Call it with how much is done, and of how much. It draws on those calls, and needs no thread."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._next_drawing = time.monotonic() + _DELAY_S if sys.stderr.isatty() else float("inf")
        self._bar: Progress | None = None

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() < self._next_drawing:
            return
        if self._bar is None:
            self._bar = self._start(total)
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, refresh=True)
        self._next_drawing = time.monotonic() + _REFRESH_S

    def _start(self, total: int) -> Progress:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress

        from ddpfix.report.console import make_console

        columns = self._activity, BarColumn(), MofNCompleteColumn(), "files"
        bar = Progress(*columns, console=make_console(stderr=True), auto_refresh=False, transient=True)
        bar.add_task(self._activity, total=total)
        bar.start()
        return bar
