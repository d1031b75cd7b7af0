"""How the process starts and ends. Whatever goes wrong, the user gets a sentence and not a traceback."""

from __future__ import annotations

import io
import os
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

import click

from ddpfix.cli.group import ddpfix
from ddpfix.cli.output import Finished, tell
from ddpfix.project import InputError
from ddpfix.project.errors import cause_of

_INTERRUPTED = 130


def run() -> NoReturn:
    _prepare_streams()
    try:
        status = ddpfix.main(prog_name="ddpfix", standalone_mode=False)
    except Finished as finished:
        # Its traceback still holds every syntax tree. Freeing those one by one would only cost time.
        os._exit(finished.status)
    except click.ClickException as error:
        error.show()
        status = 2
    except (click.Abort, KeyboardInterrupt):
        tell("stopped", "interrupted")
        status = _INTERRUPTED
    except Exception as error:
        with suppress(OSError):
            tell("error", _describe(error))
        status = 2
    sys.exit(status)


def _prepare_streams() -> None:
    for name in ("stdin", "stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # closed by whoever started us
            setattr(sys, name, open(os.devnull, "r+"))  # noqa: SIM115
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _describe(error: Exception) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename}: {cause_of(error)}" if error.filename else cause_of(error)
    if isinstance(error, MemoryError):
        return "out of memory"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = f"{os.path.basename(frame.filename)}:{frame.lineno}"
    return f"ddpfix itself failed, which is a bug in ddpfix: {type(error).__name__}: {error} (at {where})"
