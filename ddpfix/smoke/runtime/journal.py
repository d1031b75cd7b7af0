"""One file to which all processes of a launch append, so its order is the order in which things happened."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from . import disk, settings


def write(event: str, **details: object) -> None:
    line = json.dumps({"event": event, "pid": os.getpid(), **details}) + "\n"
    with suppress(FileNotFoundError):  # The launch is over.
        descriptor = disk.open(settings.current().journal, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(descriptor, line.encode())
        finally:
            os.close(descriptor)
