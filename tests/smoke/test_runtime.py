"""What the script finds in a rehearsal. The scripts hold the checks."""

import os
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

REAL_FILES = ("last.pt", "script.pt", "model.safetensors", "array.npy", "arrays.npz", "raw.bin", "tokens.bin")
MORE_REAL_FILES = ("train.log", "best.pt", "linked.pt", "child.txt")


def failed_checks(script, log):
    checks = re.findall(r"^def (check_\w+)", Path(__file__).with_name("scripts").joinpath(script).read_text(), re.M)
    assert checks
    return [check for check in checks if f"passed {check}\n" not in log]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def test_one_process_with_two_gpus(workspace):
    workspace.copy("uses_cuda.py", "checks.py")
    run = workspace.run("--launch", "dp", "uses_cuda.py")
    assert failed_checks("uses_cuda.py", run.log("dp")) == [], run.log("dp")
    assert run.results == ["ok"]


def test_two_ranks_with_nccl(workspace):
    workspace.copy("uses_nccl.py", "checks.py")
    workspace.write("old.txt", "old")
    workspace.write("log.txt", "before\n")
    before = contents(workspace.root)
    run = workspace.run("--launch", "ddp", "uses_nccl.py")
    assert run.results == ["ok"], run.stdout
    for rank in ("ddp-rank0", "ddp-rank1"):
        assert failed_checks("uses_nccl.py", run.log(rank)) == [], run.log(rank)
    assert contents(workspace.root) == before


def test_libraries_that_write_in_native_code(workspace):
    workspace.copy("saves_natively.py", "checks.py")
    for name in REAL_FILES + MORE_REAL_FILES:
        workspace.write(name, "real")
    with closing(sqlite3.connect(workspace.root / "runs.db")) as database:
        database.executescript("create table runs (id); insert into runs values (1)")
    before = contents(workspace.root)
    run = workspace.run("--launch", "single", "saves_natively.py")
    assert failed_checks("saves_natively.py", run.log("single")) == [], run.log("single")
    assert contents(workspace.root) == before


@pytest.mark.skipif("DDPFIX_TEST_PYTHON" in os.environ, reason="that Python may lack accelerate")
def test_accelerate(workspace):
    workspace.copy("accelerated.py")
    run = workspace.run("--launch", "single,ddp", "accelerated.py")
    assert run.results == ["ok", "ok"], run.stdout
    assert "equal after 2 optimizer steps" in run.launches[1]["message"]
    assert not (workspace.root / "checkpoint").exists()
