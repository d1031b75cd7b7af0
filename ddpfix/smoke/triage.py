"""Look again at a crash that may come of the rehearsal: clear the script where that is evident, else give a hint."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ddpfix.findings import Launch
from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Verdict, unsupported
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.runtime import syntax

_NO_RANK = r"KeyError: '(LOCAL_RANK|RANK|WORLD_SIZE)'|environment variable \w+ expected"
_ERRORS_OF_A_SHORT_PASS = (
    r"ZeroDivisionError|IndexError|StopIteration|AssertionError|ValueError|UnboundLocalError|NameError"
    r"|RuntimeError: .*(size|shape|non-empty)"
)
_FILE_ERROR = r"(?:FileNotFound|FileExists|OS)Error: .*'(.+)'"
_REFUSAL = re.compile(r"(?!.*\[Errno 13\])[\w./-]+: .*Permission denied$")


def review_crash(crash: Verdict, history: History, plan: Plan, launch: Launch) -> Verdict:
    if _counts_on_a_whole_pass(crash, history, plan):
        needed = f"a whole pass over a DataLoader ({_first_line(crash)})"
        return replace(
            unsupported(needed, crash.rank, crash.location), hint="Use a small data set and a large `--batches`."
        )
    if launch != "ddp" and re.search(_NO_RANK, crash.message):
        return replace(crash, hint="If the script is written for torchrun alone, rehearse it with `--launch ddp`.")
    if launch == "ddp" and any(process.parent in history.processes for process in history.ranks):
        return replace(crash, hint="If the script starts its own ranks, rehearse it with `--launch single,dp`.")
    if history.shortened and re.match(_ERRORS_OF_A_SHORT_PASS, crash.message):
        hint = f"Passes over a DataLoader were cut to `--batches {plan.batches}`. The script may need more."
        return replace(crash, hint=hint)
    return crash


def _counts_on_a_whole_pass(crash: Verdict, history: History, plan: Plan) -> bool:
    """Whether the error sets what a short pass gave against the size of its data set."""
    numbers = set(map(int, re.findall(r"\d+", _first_line(crash))))
    for samples, batch_size in history.shortened:
        seen = plan.batches * (batch_size or 0)
        if seen and samples in numbers and numbers & {seen, seen * plan.ranks} - {samples}:
            return True
    test = syntax.deciding_source(*crash.location) if crash.location and history.shortened else ""
    return bool(re.search(r"==|!=", test) and re.search(r"len\([\w.]*dataset\)", test))


def review_refused_writes(crash: Verdict, logs: Iterable[Path]) -> Verdict:
    """For a sandboxed launch. Another program says that it was refused a write, and the script fails of that later."""
    file_error = re.match(_FILE_ERROR, crash.message)
    if not file_error and not crash.message.startswith("subprocess.CalledProcessError"):
        return crash
    names = {os.path.basename(file_error[1].rstrip("/"))} if file_error else set(_names(crash.message))
    hint = crash.hint
    for log in logs:
        with log.open(errors="replace") as lines:
            for refusal in map(str.strip, filter(_REFUSAL.match, lines)):
                if not names.isdisjoint(_names(refusal)):
                    return unsupported(
                        f"another program to change the real files ({refusal})", crash.rank, crash.location
                    )
                hint = f"A rehearsal keeps other programs from changing files, and one said: {refusal}"
    return replace(crash, hint=hint)


def _names(text: str) -> list[str]:
    return re.findall(r"[\w.+=-]+", text)


def _first_line(crash: Verdict) -> str:
    return crash.message.partition("\n")[0]
