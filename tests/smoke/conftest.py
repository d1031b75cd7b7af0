"""Two ways to rehearse, each in a project of its own.

`workspace` goes through the real command line, and pays seconds for each import of torch. `on_two_ranks` has the same
runtime and the same judge, but forks its ranks from a process that has imported torch already.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from ddpfix.report.rehearsal import as_json
from ddpfix.smoke import launch, verdict
from ddpfix.smoke.command import environment
from ddpfix.smoke.history import History
from ddpfix.smoke.interpreter import find_interpreter
from ddpfix.smoke.outcome import Outcome, exit_status
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.runtime.settings import Settings
from ddpfix.smoke.stacks import Stacks
from ddpfix.smoke.unreached import unreached

SCRIPTS = Path(__file__).with_name("scripts")
PYTHON = os.environ.get("DDPFIX_TEST_PYTHON", sys.executable)
"""Set the variable to try the runtime in another Python, with another torch."""


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def launches(self) -> list[dict]:
        return json.loads(self.stdout)["launches"]

    @property
    def only(self) -> dict:
        (launch,) = self.launches
        return launch

    @property
    def results(self) -> list[str]:
        return [launch["result"] for launch in self.launches]

    def log(self, name: str) -> str:
        return Path(re.search(r"^logs: (.*)$", self.stderr, re.MULTILINE)[1], f"{name}.log").read_text()


class Workspace:
    """A user's project, with a temporary folder beside it that ddpfix is told to use."""

    python = PYTHON

    def __init__(self, folder: Path) -> None:
        self.root, self.temporary = folder / "project", folder / "tmp"
        self.root.mkdir()
        self.temporary.mkdir()
        (self.root / "pyproject.toml").touch()

    def write(self, name: str, source: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(source).lstrip("\n"))

    def copy(self, *scripts: str) -> None:
        for script in scripts:
            shutil.copy(SCRIPTS / script, self.root)

    def line_of(self, name: str, words: str) -> int:
        (line,) = [number for number, text in enumerate((self.root / name).read_text().split("\n"), 1) if words in text]
        return line

    def start(self, *words: str, env: dict[str, str] | None = None, **options) -> subprocess.Popen:
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "FORCE_COLOR")}
        return subprocess.Popen(
            [sys.executable, "-m", "ddpfix", "smoke", "--python", PYTHON, *words],
            cwd=self.root,
            env=inherited | {"TMPDIR": str(self.temporary), "PYTHONUTF8": "1"} | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options,
        )

    def show(self, *words: str, **options) -> Run:
        process = self.start(*words, **options)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr
        assert "ddpfix itself failed" not in stderr
        return Run(process.returncode, stdout, stderr)

    def run(self, *words: str, **options) -> Run:
        return self.show("--format", "json", *words, **options)


@pytest.fixture
def workspace() -> Iterator[Workspace]:
    # Not under pytest's own folder, whose path is so long that ddpfix would put its scratch space elsewhere.
    with tempfile.TemporaryDirectory() as folder:
        yield Workspace(Path(folder).resolve())


PLAN = Plan("train.py", False, (), ("ddp",), ranks=2, batches=3, timeout=120)
PREAMBLE = """
import os, sys, time
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP
from torch.utils.data import DataLoader

rank = int(os.environ["RANK"])
"""
START = """
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
"""


class ForkServer:
    def __init__(self, scratch: str) -> None:
        libraries = [*find_interpreter(PYTHON, PLAN).libraries, str(SCRIPTS)]
        self._settings = Settings("", False, [], 2, 1, 3, 61, scratch, scratch, scratch, libraries, scratch, False)
        os.mkdir(self._settings.temporary)
        self.process = subprocess.Popen(
            [PYTHON, "-B", SCRIPTS / "fork_server.py"],
            env=environment(self._settings) | {"OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            bufsize=1,
        )
        assert self.process.stdout.readline() == "ready\n"

    def rehearse(self, workspace: Workspace, plan: Plan) -> Run:
        settings = self._settings._replace(
            script=plan.script,
            arguments=list(plan.arguments),
            nodes=plan.nodes,
            start_folder=str(workspace.root),
            logs=str(workspace.temporary / "ddp"),
            own_code=str(workspace.root / plan.script),
        )
        shutil.rmtree(settings.scratch)
        os.makedirs(settings.temporary)
        Path(settings.journal).touch()
        history = History()
        print(settings.encode(), file=self.process.stdin)
        try:
            launch._follow(history, self.process, settings, time.monotonic() + plan.timeout, lambda activity: None)
            judged = verdict.judge(history, plan, "ddp", Stacks(settings))
        finally:
            print(file=self.process.stdin)
            assert self.process.stdout.readline() == "ready\n"
        outcome = Outcome("ddp", judged, 0, workspace.temporary, tuple(unreached(history, settings.own_code)))
        return Run(exit_status([outcome]), as_json([outcome], [[]]), f"logs: {workspace.temporary}")


@pytest.fixture(scope="session")
def fork_server() -> Iterator[ForkServer]:
    with tempfile.TemporaryDirectory() as scratch:
        server = ForkServer(os.path.realpath(scratch))
        with server.process:
            yield server


@pytest.fixture
def on_two_ranks(workspace, fork_server, monkeypatch):
    """Rehearse a script made of these parts in `ddp`. The keywords are fields of the plan."""
    monkeypatch.chdir(workspace.root)

    def run(*parts: str, start: str = START, **plan) -> Run:
        workspace.write("train.py", "\n".join(map(textwrap.dedent, (PREAMBLE, start, *parts))))
        return fork_server.rehearse(workspace, replace(PLAN, **plan))

    return run
