"""Look again at a failure: clear the script where the rehearsal is to blame, else add what is known of the cause."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from ddpfix.findings import Launch
from ddpfix.smoke.drift import unused_parameters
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
        cleared = unsupported(crash, f"a whole pass over a DataLoader ({_first_line(crash)})")
        return replace(cleared, hint="Use a small data set and a large `--batches`.")
    if launch != "ddp" and re.search(_NO_RANK, crash.message):
        return replace(crash, hint="If the script is written for torchrun alone, rehearse it with `--launch ddp`.")
    if launch == "ddp" and history.spawns_ranks:
        return replace(crash, hint="If the script starts its own ranks, rehearse it with `--launch single,dp`.")
    if history.shortened and re.match(_ERRORS_OF_A_SHORT_PASS, crash.message):
        hint = f"Passes over a DataLoader were cut to `--batches {plan.batches}`. The script may need more."
        return replace(crash, hint=hint)
    return crash


def explain(verdict: Verdict, history: History) -> Verdict:
    if verdict.result == "crash" and "invalid device ordinal" in verdict.message:
        verdict = replace(verdict, rule="wrong-device")
    if (unused := history.events["unused_parameters"]) and (
        verdict.result == "hang" or "Expected to have finished reduction" in verdict.message
    ):
        cause = unused_parameters(unused[0]["names"])
        return replace(verdict, hint=f"{cause.text[0].upper()}{cause.text[1:]}. {cause.remedy}", rule=cause.rule)
    if (withheld := history.events["rank_flag_withheld"]) and verdict.rule in ("launcher-mismatch", "wrong-device"):
        note = f"The script also reads LOCAL_RANK, so it was started as by torchrun, without `{withheld[0]['flag']}`."
        return replace(verdict, hint=f"{verdict.hint} {note}".strip())
    return verdict


def _counts_on_a_whole_pass(crash: Verdict, history: History, plan: Plan) -> bool:
    """Whether the error sets what a short pass gave against the size of its data set."""
    numbers = set(map(int, re.findall(r"\d+", _first_line(crash))))
    if history.events["prediction_shortened"] and re.match(_ERRORS_OF_A_SHORT_PASS, crash.message):
        return True
    for samples, batch_size in history.shortened:
        if samples in numbers and samples and batch_size:
            sizes = {plan.batches * batch_size * ranks for ranks in (1, plan.ranks, plan.world_size)}
            # accelerate trims the last batch that it gathers to what would be left of the data set.
            sizes |= {size - -samples % (size // plan.batches) for size in sizes}
            if numbers & sizes - {samples}:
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
                    return unsupported(crash, f"another program to change the real files ({refusal})")
                hint = f"A rehearsal keeps other programs from changing files, and one said: {refusal}"
    return replace(crash, hint=hint)


def _names(text: str) -> list[str]:
    return re.findall(r"[\w.+=-]+", text)


def _first_line(crash: Verdict) -> str:
    return crash.message.partition("\n")[0]
