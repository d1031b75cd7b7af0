"""Whether a script is written for a launch. One that it plainly is not written for is skipped, unless it was named."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ddpfix.findings import Launch
from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Position, Verdict, fault
from ddpfix.smoke.process import location_from
from ddpfix.smoke.runtime import syntax
from ddpfix.smoke.unreached import flags_in

NEEDS_LAUNCHER = "the script always needs a launcher, such as torchrun"
_SPAWNS = "the script starts its own ranks"
_NO_START = "no start of a process group was found in the script"
_STARTS = ("init_process_group", "init_device_mesh")
_NO_RENDEZVOUS = re.compile(r"environment variable \w+ expected")


@dataclass(frozen=True)
class Earlier:
    """A launch that has been run."""

    verdict: Verdict
    history: History


def reason_not_to_run(launch: Launch, earlier: Sequence[Earlier]) -> str | None:
    if any(each.verdict.message == NEEDS_LAUNCHER for each in earlier):
        return None if launch == "ddp" else NEEDS_LAUNCHER
    histories = [each.history for each in earlier]
    if launch != "ddp" or not histories:
        return None
    if any(history.spawns_ranks for history in histories):
        return None if any(map(_looks_for_a_launcher, histories)) else _SPAWNS
    is_plain = not any(
        _looks_for_a_launcher(each) or each.events["group_started"] or _starts(each) for each in histories
    )
    return _NO_START if is_plain else None


def reason_to_discard(launch: Launch, verdict: Verdict, history: History, earlier: Sequence[Earlier]) -> str | None:
    """For what only running the launch could show."""
    if launch != "ddp":
        return NEEDS_LAUNCHER if verdict.result == "crash" and _needs_launcher(verdict, history) else None
    if all(each.verdict.result == "skipped" for each in earlier):
        return None
    if history.spawns_ranks and not any(history.first_ancestor(each).has_joined for each in history.ranks):
        return _SPAWNS
    has_none = history.status == 0 and not history.events["group_started"] and not _starts(history)
    return _NO_START if has_none else None


def no_group(history: History) -> Verdict | None:
    """For a `ddp` launch that has run to its end."""
    if any(event["size"] > 1 for event in history.events["group_started"]):
        return None
    location, hint = None, "Start one with `dist.init_process_group`, or rehearse with `--launch single,dp`."
    for start in _starts(history):
        if guard := history.sources.guard(start):
            location = history.sources.location(guard)
            flags = "".join(f" See the script's `{flag}`." for flag in flags_in(guard.test, history))
            hint = f"Its start was skipped by `if {ast.unparse(guard.test)}`.{flags}"
    positions = [Position(rank, location, "goes on alone") for rank in sorted(each.rank or 0 for each in history.ranks)]
    return fault(
        "launcher-mismatch", "no process group was started for the ranks, so each works alone", positions, hint
    )


def _starts(history: History) -> list[ast.Call]:
    return [call for name in _STARTS for call in history.sources.calls.get(name, ())]


def _looks_for_a_launcher(history: History) -> bool:
    """In the process that the launch started, whether the script does so or a library."""
    asked = any(event["pid"] == history.first_pid for event in history.events["launcher_input_missing"])
    return asked or ("local_rank" in history.flags and not history.spawns_ranks)


def _needs_launcher(crash: Verdict, history: History) -> bool:
    """It failed for want of a launcher, and had not first chosen to go on without a process group."""
    if history.spawns_ranks or history.events["group_started"]:
        return False
    if _NO_RENDEZVOUS.search(crash.message):
        return True
    sources = history.sources
    return _failed_on_launcher_input(crash, history) and not any(
        not sources.ran(start) and sources.guard(start) and not _is_failing_test(sources.guard(start), crash)
        for start in _starts(history)
    )


def _failed_on_launcher_input(crash: Verdict, history: History) -> bool:
    if "Device index must not be negative" in crash.message:  # The default of `--local_rank`.
        return "local_rank" in history.flags or bool(history.events["launcher_input_missing"])
    if crash.location is None:
        return False
    test = syntax.deciding_test(*crash.location)
    lines = {crash.location.line, *(range(test.lineno, (test.end_lineno or 0) + 1) if test else ())}
    asked = (location_from(event["location"]) for event in history.events["launcher_input_missing"] if event["by_user"])
    return any(each and each.path == crash.location.path and each.line in lines for each in asked)


def _is_failing_test(guard: ast.If | None, crash: Verdict) -> bool:
    """As in `if "RANK" in os.environ: start() else: raise`, or where the test itself raises."""
    return bool(guard and crash.location and guard.lineno <= crash.location.line <= (guard.end_lineno or 0))
