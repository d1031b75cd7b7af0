"""Run each launch, and watch it until there is a verdict."""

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
from ddpfix.smoke import sandbox, suitability, triage, verdict
from ddpfix.smoke.command import command, environment
from ddpfix.smoke.history import History
from ddpfix.smoke.interpreter import Interpreter
from ddpfix.smoke.outcome import Outcome, Verdict
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.process import Process
from ddpfix.smoke.runtime.settings import SYSTEM_FOLDERS, Settings
from ddpfix.smoke.stacks import Stacks
from ddpfix.smoke.unreached import unreached

_POLL_S = 0.02
_LONGEST_TEMPORARY = 45
_CLOCK_SKEW_S = 61
_GRACE_PERIOD_S = 2
"""After a failure, the time that the ranks get to reach their next collective, or to print their traceback."""


class Rehearsal:
    """The launches of one plan. What one shows of the script decides whether the next is worth running."""

    def __init__(self, plan: Plan, python: Interpreter, logs: Path) -> None:
        self._plan, self._python, self._logs = plan, python, logs
        self._earlier: list[suitability.Earlier] = []

    def run(self, launch: Launch, progress: Callable[[str], None]) -> Outcome:
        """`progress` hears again and again what the launch is doing."""
        if self._plan.may_skip and (reason := suitability.reason_not_to_run(launch, self._earlier)):
            return Outcome(launch, Verdict("skipped", reason), 0, self._logs / f"{launch}.log")
        started, history = time.monotonic(), History()
        judged, settings = self._watch(launch, history, started + self._plan.timeout, progress)
        if judged.result == "crash" and settings.is_sandboxed:
            judged = triage.review_refused_writes(judged, sorted(self._logs.glob(f"{launch}*.log")))
        if self._plan.may_skip and (reason := suitability.reason_to_discard(launch, judged, history, self._earlier)):
            judged = Verdict("skipped", reason)
        self._earlier.append(suitability.Earlier(judged, history))
        untried = tuple(unreached(history, settings.own_code)) if judged.result == "ok" else ()
        return Outcome(launch, judged, time.monotonic() - started, _log_for(judged, history, settings), untried)

    def _watch(
        self, launch: Launch, history: History, deadline: float, progress: Callable[[str], None]
    ) -> tuple[Verdict, Settings]:
        plan, python, scratch = self._plan, self._python, _new_scratch()
        # The libraries' folders take their bytecode.
        with sandbox.ruleset([scratch, str(self._logs), *SYSTEM_FOLDERS, *python.libraries]) as rules:
            settings = Settings(
                script=plan.script,
                is_module=plan.is_module,
                arguments=list(plan.arguments),
                gpus=plan.gpus(launch),
                nodes=plan.nodes_in(launch),
                batches=plan.batches,
                # Towards the middle of the hour, so that the ranks agree on the hour and the date.
                clock_skew_s=_CLOCK_SKEW_S if time.localtime().tm_min < 30 else -_CLOCK_SKEW_S,
                start_folder=os.getcwd(),
                scratch=scratch,
                logs=str(self._logs / launch),
                libraries=python.libraries,
                own_code=python.own_code,
                is_sandboxed=rules is not None,
            )
            with _supervised(command(python.executable, launch, plan.world_size), settings, rules) as supervisor:
                _follow(history, supervisor, settings, deadline, progress)
                if history.torch_error:
                    raise InputError(f"torch cannot be used in {python.executable}: {history.torch_error}")
                return verdict.judge(history, plan, launch, Stacks(settings)), settings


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
            had_failure = history.failure is not None
            _replay(journal, history)
            if history.failure is not None and not had_failure:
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
    rank = history.first_ancestor(history.failure).rank if isinstance(history.failure, Process) else judged.rank
    of_rank = Path(settings.log_file(rank or 0))
    return of_rank if of_rank.exists() else Path(settings.log_file())
