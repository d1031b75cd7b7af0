"""What ddpfix tells the processes of a launch, through one environment variable."""

from __future__ import annotations

import json
import os
import signal
from functools import lru_cache
from typing import NamedTuple

VARIABLE = "DDPFIX_SMOKE"
BOOT = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "boot")
LOOPBACK = "127.0.0.1"
SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/")
NO_REAL_GPUS = "none-for-ddpfix"
"""A value of CUDA_VISIBLE_DEVICES that names no device, and that no script would set."""
STACK_SIGNAL = signal.SIGURG
"""Asks a process where it is. Scripts leave this signal alone, and it does no harm where nobody listens."""


class Settings(NamedTuple):
    script: str
    is_module: bool
    arguments: list[str]
    gpus: int
    """Of each node."""
    nodes: int
    batches: int
    clock_skew_s: int
    """Between one rank and the next."""
    start_folder: str
    scratch: str
    """The launch's own folder, which is deleted after it."""
    logs: str
    """How the paths of the launch's log files start."""
    libraries: list[str]
    """Folders of code that is not the user's."""
    own_code: str
    """The script, or the top package of the module: the user's even when installed among the libraries."""
    is_sandboxed: bool
    """Whether the kernel refuses the writes that get past the copy-on-write view."""

    @property
    def journal(self) -> str:
        return os.path.join(self.scratch, "journal")

    @property
    def temporary(self) -> str:
        return os.path.join(self.scratch, "tmp")

    def stack_file(self, pid: int) -> str:
        return os.path.join(self.scratch, f"stack-{pid}")

    def log_file(self, rank: int | None = None) -> str:
        return f"{self.logs}.log" if rank is None else f"{self.logs}-rank{rank}.log"

    def encode(self) -> str:
        return json.dumps(self)


@lru_cache(maxsize=None)
def current() -> Settings:
    return Settings(*json.loads(os.environ[VARIABLE]))
