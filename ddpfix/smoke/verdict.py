"""Give a launch its one result."""

from __future__ import annotations

import signal

from ddpfix.findings import Launch
from ddpfix.smoke import triage
from ddpfix.smoke.channels import Call, Stall
from ddpfix.smoke.drift import Drift
from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Position, Verdict, unsupported
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.process import Error, Process
from ddpfix.smoke.stacks import Stacks

_NOTHING_CHECKED = {
    "single": "ran to its end",
    "dp": "DataParallel was not used",
    "ddp": "no process group was started",
}


def judge(history: History, plan: Plan, launch: Launch, stacks: Stacks) -> Verdict:
    match history.fault:
        case Process() as process:
            verdict = _failure_of_a_child(process, history) or _failure(process, stacks)
        case Stall() as stall:
            verdict = _stalled(stall, history, stacks)
        case Drift() as drift:
            verdict = _drifted(drift)
        case None if history.is_over:
            verdict = _ended(history, launch)
        case None:
            verdict = _out_of_time(history, plan, stacks)
    return triage.review_crash(verdict, history, plan, launch) if verdict.result == "crash" else verdict


def _raised(error: Error, rank: int | None) -> Verdict:
    if error.missing:
        return unsupported(error.missing, rank, error.location)
    return Verdict("crash", error.message, rank, error.location)


def _failure(process: Process, stacks: Stacks) -> Verdict:
    if error := process.own_error:
        return _raised(error, process.rank)
    status = process.status or 0
    return Verdict(
        "crash", _death(status), process.rank, stacks.location_of(process) if status < 0 else process.last_location
    )


def _failure_of_a_child(parent: Process, history: History) -> Verdict | None:
    """For a script that starts itself again with `subprocess`: the child's error says more than its exit status."""
    if parent.error and parent.error.message.startswith("subprocess.CalledProcessError"):
        for process, error in reversed(history.nonfatal_errors):
            if process is None and error.location:
                return _raised(error, None)
    return None


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in set(signal.Signals) else f"signal {-status}"
    return f"killed by {name}" + ", perhaps for lack of memory" * (-status == signal.SIGKILL)


def _stalled(stall: Stall, history: History, stacks: Stacks) -> Verdict:
    # A rank that left, or went to another collective, on its way out with an error: that error is the cause.
    if stall.departed and stall.departed.has_failed:
        return _failure(stall.departed, stacks)
    for call in stall.calls:
        if call.process.unwinding and not call.process.unwinding.lost_peer:
            return _raised(call.process.unwinding, call.process.rank)
    by_process = {call.process: call for call in stall.calls}
    launched_together = [each for each in history.ranks if not each.is_ending or each in (*by_process, stall.departed)]
    alike = len({call.name for call in stall.calls}) < len({call.signature for call in stall.calls})
    positions = sorted(
        (
            _waiting(by_process[process], alike) if process in by_process else _position(process, history, stacks)
            for process in launched_together
        ),
        key=lambda position: position.rank,
    )
    first = min(stall.calls, key=lambda call: call.process.rank or 0)
    lengths = ", ".join(f"{length} on rank {rank}" for rank, length in history.uneven_lengths.items())
    hint = f"The ranks' DataLoaders differ in their number of batches: {lengths}." if lengths else ""
    return Verdict("hang", stall.cause, first.process.rank, first.location, tuple(positions), hint)


def _waiting(call: Call, in_detail: bool = False) -> Position:
    return Position(call.process.rank or 0, call.location, f"waits in {call.signature if in_detail else call.name}")


def _position(process: Process, history: History, stacks: Stacks) -> Position:
    if call := history.channels.waiting_in(process):
        return _waiting(call)
    if process.has_left:
        return Position(
            process.rank or 0, process.last_location, "has left" if process.last_location else "has finished"
        )
    return Position(process.rank or 0, stacks.location_of(process), "is working")


def _drifted(drift: Drift) -> Verdict:
    first, other = drift.ranks
    message = f"`{drift.parameter}` differs between ranks {first} and {other} {drift.when}"
    return Verdict("drift", message + f": {drift.cause}" * bool(drift.cause), other, drift.location)


def _ended(history: History, launch: Launch) -> Verdict:
    for process in history.processes.values():
        if process.error:  # It lost a peer that the journal does not know.
            return _raised(process.error, process.rank)
        if history.status and process.status and process.rank is not None:
            return Verdict("crash", _death(process.status), process.rank)
    if history.status:
        reason = history.nonfatal_errors[-1][1].message if history.nonfatal_errors else _death(history.status)
        return Verdict("unsupported", f"the launch failed outside the script: {reason}")
    died = [(process, error) for process, error in history.nonfatal_errors if process]
    for process, error in died:
        if error.missing:
            return _raised(error, process.rank)
    return Verdict(
        "ok", _what_was_checked(history, launch) + "".join(f"; a thread died of {e.message}" for _, e in died[:1])
    )


def _what_was_checked(history: History, launch: Launch) -> str:
    if steps := history.comparison.steps_compared:
        return f"the ranks' parameters were equal after {steps} optimizer step{'s' * (steps > 1)}"
    if passes := history.comparison.backwards_compared:
        return f"the ranks' parameters were equal at {passes} backward pass{'es' * (passes > 1)}; no step was seen"
    if history.channels.were_used:
        return "the ranks' collectives matched; no DDP model was trained"
    if history.data_parallel_gpus > 1:
        return f"DataParallel ran on {history.data_parallel_gpus} GPUs"
    return _NOTHING_CHECKED[launch]


def _out_of_time(history: History, plan: Plan, stacks: Stacks) -> Verdict:
    for process, error in history.nonfatal_errors:
        if process and error.location:  # Most likely, the script waits for the thread that died.
            return _raised(error, process.rank)
    working = [process for process in history.ranks if process.status is None] or history.running
    calls = [call for process in working if (call := history.channels.waiting_in(process))]
    if calls and len(calls) == len(working):
        return _stalled(Stall("the ranks wait for one that never came", calls), history, stacks)
    positions = sorted((_position(process, history, stacks) for process in working), key=lambda each: each.rank)
    busy = next((position for position in positions if position.doing == "is working"), None)
    message = f"still {'working' if positions else 'starting'} after {plan.timeout:g} s"
    hint = "Give the script a smaller configuration, or raise `--timeout`."
    return Verdict("timeout", message, busy and busy.rank, busy and busy.location, tuple(positions), hint)
