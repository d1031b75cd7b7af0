"""Ask a process where it is. `faulthandler` answers even from within native code."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ddpfix.smoke.process import Process
from ddpfix.smoke.runtime import locations
from ddpfix.smoke.runtime.settings import STACK_SIGNAL, Settings

_TIMEOUT_S = 1
_POLL_S = 0.05


@dataclass(frozen=True)
class Stacks:
    settings: Settings

    def location_of(self, process: Process) -> locations.Location | None:
        """The line of the user's code that it is on, or on which a fatal signal met it."""
        file = Path(self.settings.stack_file(process.pid))
        with suppress(OSError):
            if process.status is None:
                _ask(process.pid, file)
            main_thread = file.read_text(errors="replace").rpartition("(most recent call first)")[2]
            frames = re.findall(r'File "(.*)", line (\d+) in', main_thread)
            return locations.innermost_user_line(
                ((_unescaped(name), int(line)) for name, line in frames), self.settings
            )
        return None


def _ask(pid: int, file: Path) -> None:
    size = before = file.stat().st_size
    os.kill(pid, STACK_SIGNAL)
    deadline = time.monotonic() + _TIMEOUT_S
    while time.monotonic() < deadline:
        time.sleep(_POLL_S)
        previous, size = size, file.stat().st_size
        if before < size == previous:
            return


def _unescaped(name: str) -> str:
    return re.sub(r"\\(x\w{2}|u\w{4}|U\w{8})", lambda escape: chr(int(escape[1][1:], 16)), name)
