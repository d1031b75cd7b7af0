"""A process that imports PyTorch once, and forks the ranks of each program that it is sent.

It does no tensor work and starts no thread, so forking it is safe, which cannot be said of a pytest process.
Requests and answers are lines of JSON on standard input and output.
"""

from __future__ import annotations

import gc
import json
import os
import re
import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import accelerate  # noqa: F401 (once here, not in each rank)
import psutil
import torch
from rank import Rank

POLL_S = 0.005
QUIET_POLLS = 200
"""A program hangs when all its processes sleep through this many polls. One that only waits for a CPU is not asleep."""
PATIENCE_S = 180


def start(rank: Rank) -> psutil.Process:
    if (pid := os.fork()) == 0:
        rank.run()
    return psutil.Process(pid)


def asleep(processes: list[psutil.Process]) -> bool:
    try:
        return all(process.status() in (psutil.STATUS_SLEEPING, psutil.STATUS_ZOMBIE) for process in processes)
    except psutil.NoSuchProcess:
        return False


def watch(ranks: list[Rank], processes: list[psutil.Process]) -> str:
    """How the program ends."""
    quiet, family, deadline = 0, processes, time.monotonic() + PATIENCE_S
    while quiet < QUIET_POLLS and time.monotonic() < deadline:
        time.sleep(POLL_S)
        if all(rank.file("done").exists() for rank in ranks):
            return "finished"
        if any(process.status() == psutil.STATUS_ZOMBIE for process in processes):
            return "crashed"
        quiet = quiet + 1 if asleep(family) else 0
        if quiet % 50 == 49:  # listing children is slow
            family = [member for process in processes for member in (process, *process.children(recursive=True))]
    return "hung"


def stop(process: psutil.Process) -> None:
    process.kill()
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)  # what the rank has spawned
    os.waitpid(process.pid, 0)


def serve(folder: Path, files: dict[str, str], launch: str, right: bool, count: int) -> dict:
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    ranks = [Rank(folder, launch, number, right, count) for number in range(count if launch == "ddp" else 1)]
    processes = [start(rank) for rank in ranks]
    try:
        end = watch(ranks, processes)
    finally:
        for process in processes:
            stop(process)
    if end == "finished":
        printed = [re.sub(r"(?m)^\[Gloo\].*\n", "", rank.file("out").read_text()) for rank in ranks]
        return {"end": end, "printed": printed, "errors": []}
    logs = [rank.file("err").read_text() for rank in ranks if rank.file("err").exists()]
    return {"end": end, "printed": [], "errors": [line for log in logs for line in log.strip().splitlines()[-1:]]}


def main() -> None:
    torch.compile(torch.nn.Identity(), backend="eager")  # for its imports, which every rank would pay for
    gc.freeze()  # or each rank's first collection copies the whole heap
    for request in sys.stdin:
        with tempfile.TemporaryDirectory() as folder:
            print(json.dumps(serve(Path(folder), **json.loads(request))), flush=True)


if __name__ == "__main__":
    main()
