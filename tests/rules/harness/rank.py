"""What one forked process does to become a rank of the program under test."""

from __future__ import annotations

import builtins
import os
import runpy
import signal
import sys
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import replicas
import torch
import torch.distributed as dist

WRAPPERS = (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)


def bare(model):
    """What the right forms call to get at the model inside its wrappers."""
    while isinstance(model, WRAPPERS) or "_orig_mod" in model._modules:
        model = model.module if isinstance(model, WRAPPERS) else model._orig_mod
    return model


@dataclass(frozen=True)
class Rank:
    folder: Path
    launch: str
    number: int
    right: bool
    count: int

    def file(self, kind: str) -> Path:
        return self.folder / f"rank{self.number}.{kind}"

    def run(self) -> NoReturn:
        try:
            self._leave_the_server()
            self._enter_the_launch()
            self._run_the_script()
            sys.stdout.flush()
            self.file("done").touch()
            # To exit would break a slower rank's connections, and a barrier could pair up with a stray one.
            signal.pause()
        except BaseException:
            traceback.print_exc()
            sys.stderr.flush()
        finally:
            os._exit(1)

    def _leave_the_server(self) -> None:
        os.setsid()
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(os.open(self.file("out"), os.O_WRONLY | os.O_CREAT), 1)
        os.dup2(os.open(self.file("err"), os.O_WRONLY | os.O_CREAT), 2)
        os.chdir(self.folder)

    def _enter_the_launch(self) -> None:
        torch.cuda.device_count = lambda: 1 if self.launch == "single" else 2
        replicas.install()
        torch.manual_seed(self.number)
        if self.launch == "ddp":
            size = str(self.count)
            os.environ.update(
                RANK=str(self.number), LOCAL_RANK=str(self.number), WORLD_SIZE=size, LOCAL_WORLD_SIZE=size
            )
            # Ranks meet through a file: no port to race other tests for, and no pause before a second try.
            store = dist.FileStore(str(self.folder / "ranks.store"), self.count)
            dist.distributed_c10d.rendezvous = lambda *_, **__: iter([(store, self.number, self.count)])
        if self.right:
            builtins.bare = bare

    def _run_the_script(self) -> None:
        sys.path[:1] = [str(self.folder), str(self.folder / "src")]
        sys.argv = ["train.py"]
        # Freeing a DDP object after its group is destroyed can hang, so the script's globals are kept.
        try:
            builtins.kept = runpy.run_path(str(self.folder / "train.py"), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise
