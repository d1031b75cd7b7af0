"""Being stopped once files may have changed."""

from __future__ import annotations

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ddpfix.cli.output import Finished, tell
from ddpfix.project import signals
from ddpfix.report.results import relative


@contextmanager
def reporting_changes_if_stopped() -> Iterator[list[Path]]:
    """Gives a list for the files that are written. At Ctrl-C or SIGTERM it names them, and ends the run."""
    written: list[Path] = []
    process, status = os.getpid(), 128 + signal.SIGINT

    def stop(number: int) -> None:
        nonlocal status
        status = 128 + number
        if os.getpid() != process:  # a worker of the analysis, which has inherited the handler
            os._exit(status)
        raise KeyboardInterrupt

    try:
        with signals.handled_by(stop):
            yield written
    except KeyboardInterrupt:
        names = ", ".join(map(relative, written))
        with signals.handled_by(lambda _: None), suppress(OSError):
            tell("stopped", f"interrupted after changing {names}" if written else "interrupted; no file was changed")
        raise Finished(status) from None
