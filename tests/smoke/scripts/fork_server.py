"""Stands in for torchrun. It imports torch once, and forks the ranks of a launch for each line of settings it reads."""

import os
import signal
import sys
from contextlib import suppress

import torch._dynamo
from _ddpfix_runtime import entry, journal, settings

with suppress(ImportError):
    import torch.distributed.fsdp


def run_rank(rank, size):
    os.environ.update(RANK=str(rank), WORLD_SIZE=str(size), MASTER_ADDR="127.0.0.1", MASTER_PORT="29500")
    torch.manual_seed(rank)
    try:
        entry.run_script()
    except SystemExit as stop:
        os._exit(stop.code or 0)
    os._exit(0)


def launch(line):
    os.environ[settings.VARIABLE] = line
    settings.current.cache_clear()
    os.chdir(settings.current().start_folder)
    journal.write("launched")
    size = settings.current().gpus * settings.current().nodes
    for rank in range(size):
        if os.fork() == 0:
            run_rank(rank, size)
    worst = 0
    for _ in range(size):
        pid, status = os.wait()
        status = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
        journal.write("ended", process=pid, status=status)
        worst = worst or status
    journal.write("ended", process=os.getpid(), status=worst)
    os._exit(0)


print("ready", flush=True)
while line := sys.stdin.readline():
    launcher = os.fork()
    if launcher == 0:
        os.setpgid(0, 0)
        launch(line)
    sys.stdin.readline()  # The test has its verdict.
    os.killpg(launcher, signal.SIGKILL)
    os.waitpid(launcher, 0)
    print("ready", flush=True)
