"""Run one launch, and watch it until there is a verdict."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ddpfix.findings import Launch
from ddpfix.project import InputError
from ddpfix.smoke import sandbox, triage, verdict
from ddpfix.smoke.command import command, environment
from ddpfix.smoke.history import History
from ddpfix.smoke.interpreter import Interpreter
from ddpfix.smoke.outcome import Outcome, Verdict
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.process import Process
from ddpfix.smoke.runtime.settings import SYSTEM_FOLDERS, Settings
from ddpfix.smoke.stacks import Stacks

_POLL_S = 0.02
_LONGEST_TEMPORARY = 45
_GRACE_PERIOD_S = 2
"""After a fault, the time that the ranks get to reach their next collective, or to print their traceback."""


def rehearse(plan: Plan, launch: Launch, python: Interpreter, logs: Path, progress: Callable[[str], None]) -> Outcome:
    """`progress` hears again and again what the launch is doing."""
    started = time.monotonic()
    scratch, history = _new_scratch(), History()
    # The libraries' folders take their bytecode.
    with sandbox.ruleset([scratch, str(logs), *SYSTEM_FOLDERS, *python.libraries]) as rules:
        settings = Settings(
            script=plan.script,
            is_module=plan.is_module,
            arguments=list(plan.arguments),
            gpus=plan.gpus(launch),
            batches=plan.batches,
            start_folder=os.getcwd(),
            scratch=scratch,
            logs=str(logs / launch),
            libraries=python.libraries,
            own_code=python.own_code,
            is_sandboxed=rules is not None,
        )
        with _supervised(command(python.executable, launch, plan.ranks), settings, rules) as supervisor:
            _follow(history, supervisor, settings, started + plan.timeout, progress)
            if history.torch_error:
                raise InputError(f"torch cannot be used in {python.executable}: {history.torch_error}")
            judged = verdict.judge(history, plan, launch, Stacks(settings))
    if judged.result == "crash" and settings.is_sandboxed:
        judged = triage.review_refused_writes(judged, sorted(logs.glob(f"{launch}*.log")))
    return Outcome(launch, judged, time.monotonic() - started, _log_for(judged, history, settings))


def _new_scratch() -> str:
    """It holds the sockets of DataLoader workers, whose paths may have little more than 100 bytes."""
    is_too_long = len(os.fsencode(os.path.realpath(tempfile.gettempdir()))) > _LONGEST_TEMPORARY
    parent = "/tmp" if is_too_long and os.access("/tmp", os.W_OK) else None
    return os.path.realpath(tempfile.mkdtemp(prefix="ddpfix-", dir=parent))


@contextmanager
def _supervised(program: list[str], settings: Settings, rules: int | None) -> Iterator[subprocess.Popen[bytes]]:
    supervisor_source = str(Path(__file__).with_name("supervisor.py"))
    arguments = [settings.scratch, settings.journal, str(-1 if rules is None else rules), *program]
    os.mkdir(settings.temporary)
    Path(settings.journal).touch()
    with open(settings.log_file(), "ab") as log:
        supervisor = subprocess.Popen(
            [sys.executable, "-I", "-S", supervisor_source, *arguments],
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=() if rules is None else (rules,),
        )
    assert supervisor.stdin
    try:
        supervisor.stdin.write(json.dumps(environment(settings)).encode() + b"\n")
        supervisor.stdin.flush()
        yield supervisor
    finally:
        with suppress(OSError):
            supervisor.stdin.close()
        while supervisor.returncode is None:
            with suppress(KeyboardInterrupt):  # A second Ctrl-C must not return before the processes are gone.
                supervisor.wait()


def _follow(
    history: History,
    supervisor: subprocess.Popen[bytes],
    settings: Settings,
    deadline: float,
    progress: Callable[[str], None],
) -> None:
    with open(settings.journal, "rb") as journal:
        while True:
            had_fault = history.fault is not None
            _replay(journal, history)
            if history.fault is not None and not had_fault:
                deadline = time.monotonic() + _GRACE_PERIOD_S
            if history.is_over or history.torch_error or time.monotonic() > deadline:
                return
            if supervisor.poll() is not None:
                raise InputError(f"the launch was ended from outside; its output is in {settings.log_file()}")
            progress(history.activity)
            time.sleep(_POLL_S)


def _replay(journal: BinaryIO, history: History) -> None:
    for line in journal.readlines():
        if line.endswith(b"\n"):
            history.add(json.loads(line))
        else:  # It is being written.
            journal.seek(-len(line), os.SEEK_CUR)


def _log_for(judged: Verdict, history: History, settings: Settings) -> Path:
    rank = history.first_ancestor(history.fault).rank if isinstance(history.fault, Process) else judged.rank
    of_rank = Path(settings.log_file(rank or 0))
    return of_rank if of_rank.exists() else Path(settings.log_file())
