"""A program that runs one launch, and leaves nothing of it behind.

    supervisor.py SCRATCH JOURNAL SANDBOX COMMAND...

It reads the command's environment from standard input, as a line of JSON. When that input closes, it kills every
process beneath it and deletes SCRATCH. That happens however ddpfix ends, even by SIGKILL. It has a session of its own,
so that Ctrl-C does not interrupt the cleaning. SANDBOX is the descriptor of the command's Landlock rules, or -1.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import shutil
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_LANDLOCK_RESTRICT_SELF = 446
_POLL_S = 0.02
_KILL_TIMEOUT_S = 10
_SHM_CLEANUP_TIMEOUT_S = 5
_SHM_CLEANERS = (b"torch_shm_manager\0", b"from multiprocessing.resource_tracker import main")


def supervise(scratch: str, journal: str, sandbox: int, command: list[str]) -> None:
    if sys.platform == "linux":  # Orphans, daemons among them, then become children of this process.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    first = None
    try:
        environment = json.loads(sys.stdin.buffer.readline())
        first = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
            preexec_fn=lambda: _enter(sandbox),
        )
        _write(journal, event="launched", pid=first.pid)
        while not select.select([sys.stdin], [], [], _POLL_S)[0]:
            for pid, status in _reap():
                _write(journal, event="ended", pid=os.getpid(), process=pid, status=status)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        _let_shm_cleaners_finish()
        _kill_descendants()
        if first and sys.platform != "linux":  # Its orphans are no longer descendants.
            with suppress(OSError):
                os.killpg(first.pid, signal.SIGKILL)
        _delete(scratch)


def _enter(sandbox: int) -> None:
    if sandbox >= 0:
        libc = ctypes.CDLL(None)
        libc.prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
        libc.syscall(_LANDLOCK_RESTRICT_SELF, sandbox, 0)


def _write(journal: str, **event: object) -> None:
    with open(journal, "a") as file:
        file.write(json.dumps(event) + "\n")


def _reap() -> list[tuple[int, int]]:
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], os.waitstatus_to_exitcode(child[1])))
    return ended


def _let_shm_cleaners_finish() -> None:
    """Once their clients are gone, these free the shared memory that would else stay taken until a reboot."""
    deadline = time.monotonic() + _SHM_CLEANUP_TIMEOUT_S
    while any(map(_is_shm_cleaner, left := _descendants())) and time.monotonic() < deadline:
        for pid in left:
            if not _is_shm_cleaner(pid):
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
        time.sleep(_POLL_S)
        _reap()


def _is_shm_cleaner(pid: int) -> bool:
    with suppress(OSError):
        command = Path(f"/proc/{pid}/cmdline").read_bytes()
        return any(words in command for words in _SHM_CLEANERS)
    return False


def _kill_descendants() -> None:
    deadline = time.monotonic() + _KILL_TIMEOUT_S
    while (remaining := _descendants()) and time.monotonic() < deadline:
        for pid in remaining:
            with suppress(OSError):
                group = os.getpgid(pid)
                os.kill(pid, signal.SIGKILL)
                if group != os.getpgrp():
                    os.killpg(group, signal.SIGKILL)
        time.sleep(_POLL_S)
        _reap()


def _descendants() -> list[int]:
    parents = _parents()
    found = [os.getpid()]
    for ancestor in found:
        found += [pid for pid, parent in parents.items() if parent == ancestor]
    return found[1:]


def _parents() -> dict[int, int]:
    parents = {}
    if sys.platform == "linux":
        for name in filter(str.isdigit, os.listdir("/proc")):
            with suppress(OSError, IndexError):
                parents[int(name)] = int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1])
    else:
        with subprocess.Popen(["ps", "-A", "-o", "pid=,ppid="], stdout=subprocess.PIPE, text=True) as ps:
            rows = (map(int, line.split()) for line in ps.stdout or ())
            parents = {pid: parent for pid, parent in rows if pid != ps.pid}
    return parents


def _delete(scratch: str) -> None:
    for parent, folders, _ in os.walk(scratch):
        for path in (os.path.join(parent, folder) for folder in folders):
            if not os.path.islink(path):  # The script may have made its folders read-only.
                with suppress(OSError):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    supervise(sys.argv[1], sys.argv[2], int(sys.argv[3]), sys.argv[4:])
