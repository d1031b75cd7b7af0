"""No process outlives the command."""

import glob
import os
import signal
import time
from functools import partial

import pytest

LEAVES_A_DAEMON = """
import os, signal, subprocess, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
daemon = subprocess.Popen(["sleep", "600"], start_new_session=True, env={})
print("pids", os.getpid(), daemon.pid)
time.sleep(float(sys.argv[1]))
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def pids(workspace):
    lines = [line for log in workspace.temporary.glob("*/*.log") for line in log.read_text().splitlines(keepends=True)]
    return [int(pid) for line in lines if line.startswith("pids") and line.endswith("\n") for pid in line.split()[1:]]


def survivors(workspace):
    def is_alive(pid):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            return False
        return True

    assert pids(workspace)
    return list(filter(is_alive, pids(workspace)))


@pytest.mark.parametrize(("seconds", "result"), [("0", "ok"), ("600", "timeout")])
def test_after_a_result(workspace, seconds, result):
    workspace.write("train.py", LEAVES_A_DAEMON)
    assert workspace.run("--launch", "single", "--timeout", "3", "train.py", seconds).results == [result]
    assert survivors(workspace) == []


@pytest.mark.parametrize(("launch", "processes", "stop"), [("ddp", 4, signal.SIGINT), ("single", 2, signal.SIGTERM)])
def test_after_an_interrupt(workspace, launch, processes, stop):
    workspace.write("train.py", LEAVES_A_DAEMON)
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background job inherits it ignored
    command = workspace.start("--launch", launch, "train.py", "600", start_new_session=True, preexec_fn=heed)
    wait_for(lambda: len(pids(workspace)) == processes)
    os.killpg(command.pid, stop)
    assert "interrupted" in command.communicate()[1]
    assert command.returncode == 130
    assert survivors(workspace) == []


def test_after_ddpfix_itself_is_killed(workspace):
    workspace.write("train.py", LEAVES_A_DAEMON)
    command = workspace.start("--launch", "single", "train.py", "600")
    wait_for(lambda: pids(workspace))
    command.kill()
    command.communicate()
    wait_for(lambda: len(list(workspace.temporary.iterdir())) == 1)
    assert survivors(workspace) == []


@pytest.mark.skipif(not os.path.isdir("/dev/shm"), reason="shared memory has no files here")
def test_shared_memory_is_freed(workspace):
    workspace.write(
        "train.py",
        """
        import os, torch
        torch.multiprocessing.set_sharing_strategy("file_system")
        batch = torch.ones(1).share_memory_()
        print("pids", os.getpid())
        os._exit(0)
        """,
    )
    assert workspace.run("--launch", "single", "train.py").results == ["ok"]
    assert not glob.glob(f"/dev/shm/torch_{pids(workspace)[0]}_*")
