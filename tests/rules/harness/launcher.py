"""Running a program on real PyTorch, in each launch."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

INHERITED = ("PATH", "HOME", "TMPDIR", "LD_LIBRARY_PATH")
"""Anything else, such as a `RANK` or accelerate's settings, could change the launch."""
SETTINGS = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "MASTER_ADDR": "127.0.0.1",
    "MASTER_PORT": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "PYTHONUTF8": "1",
    # Forking is most of the cost, and a heap in huge pages forks faster.
    "PYTHONMALLOC": "malloc",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


@dataclass(frozen=True)
class Run:
    end: str
    """`finished`, `crashed` or `hung`."""
    printed: list[str]
    """By each rank, if the program finished."""
    errors: list[str] = field(compare=False)
    """The last line of each rank's errors. Which rank dies first is chance, so runs are not compared by them."""


class Launcher:
    def __init__(self) -> None:
        self._server = subprocess.Popen(
            [sys.executable, str(Path(__file__).with_name("server.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={key: os.environ[key] for key in INHERITED if key in os.environ} | SETTINGS,
            encoding="utf-8",
        )

    def close(self) -> None:
        self._server.communicate()

    def run(
        self, files: dict[str, str], launches: Iterable[str], *, right: bool = False, ranks: int = 2
    ) -> dict[str, Run]:
        """Run `train.py` in each launch. With `right`, the program can call `bare()`."""
        counts_gpus = any("device_count" in text or ".cuda()" in text for text in files.values())
        runs: dict[str, Run] = {}
        for launch in launches:
            same_as_single = launch == "dp" and not counts_gpus and "single" in runs
            runs[launch] = (
                runs["single"] if same_as_single else self._ask(files=files, launch=launch, right=right, count=ranks)
            )
        return runs

    def _ask(self, **request: object) -> Run:
        print(json.dumps(request), file=self._server.stdin, flush=True)
        answer = self._server.stdout.readline()
        assert answer, "the process that forks the ranks has died"
        return Run(**json.loads(answer))
