"""Writing to the standard streams, which may be closed or full."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TextIO

from ddpfix.project.errors import cause_of

_STYLES = {"error": "bold red", "warning": "bold yellow"}


class Finished(Exception):
    """Raised by a command whose output is flushed, and which has nothing to clean up."""

    def __init__(self, status: int) -> None:
        self.status = status


def tell(label: str, sentence: str) -> None:
    """One line on standard error."""
    from ddpfix.report.console import make_console
    from ddpfix.report.terminal import show_sentence

    with writing_to(sys.stderr):
        show_sentence(make_console(stderr=True), sentence, label, _STYLES.get(label, "bold"))


@contextmanager
def writing_to(stream: TextIO) -> Iterator[None]:
    """A reader that has seen enough, as `head` does, is no error and changes no exit status."""
    try:
        yield
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or Python would try again on its way out
        if not isinstance(error, BrokenPipeError):
            raise OSError(error.errno, f"cannot write the output: {cause_of(error)}") from None
