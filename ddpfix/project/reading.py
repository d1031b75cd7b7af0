"""From a path to a `Source`."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from pathlib import Path

from ddpfix.project.errors import Refused, cause_of
from ddpfix.project.notebook import MAX_NOTEBOOK_BYTES, read_notebook
from ddpfix.project.percent import with_magics_hidden
from ddpfix.project.source import MAX_CODE_BYTES, Source, read_script


def is_notebook(path: Path) -> bool:
    return path.name.lower().endswith(".ipynb")


def read_bytes(path: Path) -> bytes:
    limit = MAX_NOTEBOOK_BYTES if is_notebook(path) else MAX_CODE_BYTES
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):  # reading a pipe might never end
            raise Refused("is not a regular file")
        if status.st_size > limit:
            raise Refused(f"is too large: {status.st_size:,} bytes, where the limit is {limit // 10**6} MB")
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError as error:
        raise Refused(f"cannot be read: {cause_of(error)}") from None


def head_of(path: str, size: int) -> bytes:
    """The first bytes of a regular file. Empty for anything else, or if it cannot be read."""
    with suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb", buffering=0) as file:
                return file.read(size)
    return b""


def decode(path: Path, data: bytes) -> Source:
    return read_notebook(data) if is_notebook(path) else with_magics_hidden(read_script(data))
