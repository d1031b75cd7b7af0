"""Give a launch its one result."""

from __future__ import annotations

import signal

from ddpfix.findings import Launch
from ddpfix.smoke import races, suitability, training, triage
from ddpfix.smoke.channels import Call, SharedGpu, Stall
from ddpfix.smoke.drift import Drift
from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Position, Verdict, unsupported
from ddpfix.smoke.plan import Plan
from ddpfix.smoke.process import Error, Process
from ddpfix.smoke.stacks import Stacks


def judge(history: History, plan: Plan, launch: Launch, stacks: Stacks) -> Verdict:
    ending = _how_it_ended(history, plan, launch, stacks)
    if ending.result == "crash":
        ending = triage.review_crash(ending, history, plan, launch)
    return triage.explain(_quiet_fault(ending, history, launch) or ending, history)


def _quiet_fault(ending: Verdict, history: History, launch: Launch) -> Verdict | None:
    """A crash, a hang or drift stands, unless it comes of such a fault."""
    match ending.result:
        case "hang":
            return None
        case "drift":
            return training.divergent_schedulers(history)
        case "crash":  # The race that other runs win was lost.
            return next((race for race in races.file_faults(history) if _is_party_to(ending, race)), None)
    return (
        (suitability.no_group(history) if launch == "ddp" and ending.result == "ok" else None)
        or training.idle_optimizer(history)
        or training.unsharded_data(history)
        or training.divergent_schedulers(history)
        or next(iter(races.file_faults(history)), None)
    )


def _is_party_to(crash: Verdict, race: Verdict) -> bool:
    return any((each.rank, each.location) == (crash.rank, crash.location) for each in race.positions)


def _how_it_ended(history: History, plan: Plan, launch: Launch, stacks: Stacks) -> Verdict:
    match history.failure:
        case Process() as process:
            return _failure_of_a_child(process, history) or _failure(process, stacks)
        case Stall() as stall:
            return _stalled(stall, history, stacks)
        case SharedGpu(calls):
            return _shared_gpu(calls)
        case Drift() as drift:
            return _drifted(drift)
        case None if history.is_over:
            return _ended(history, launch)
    return _out_of_time(history, plan, stacks)


def _raised(error: Error, rank: int | None) -> Verdict:
    crash = Verdict(
        "crash", error.message, rank, error.location, traceback=error.traceback, output_size=error.output_size
    )
    return unsupported(crash, error.missing) if error.missing else crash


def _shared_gpu(calls: list[Call]) -> Verdict:
    first, second = sorted(
        (Position(call.process.rank or 0, call.location, f"uses {call.gpu} in {call.name}") for call in calls),
        key=lambda position: position.rank,
    )
    return Verdict(
        "crash",
        f"Duplicate GPU detected: NCCL cannot run ranks {first.rank} and {second.rank} both on {calls[0].gpu}",
        second.rank,
        second.location,
        (first, second),
        "Call `torch.cuda.set_device` with the local rank before anything is put on a GPU.",
        "wrong-device",
    )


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
    cause = drift.cause
    return Verdict("drift", f"{message}: {cause.text}", other, drift.location, hint=cause.remedy, rule=cause.rule)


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
        idle = "; the learning rate was 0 in each" * history.comparison.learning_rate_was_zero
        return f"the ranks' parameters were equal after {steps} optimizer step{'s' * (steps > 1)}{idle}"
    if passes := history.comparison.backwards_compared:
        return f"the ranks' parameters were equal at {passes} backward pass{'es' * (passes > 1)}; no step was seen"
    if history.events["batch"] and history.events["step"]:
        return "the ranks' collectives matched, and the sharded model was trained"
    if history.channels.were_used:
        return "the ranks' collectives matched; no DDP model was trained"
    if history.data_parallel_gpus > 1:
        return f"DataParallel ran on {history.data_parallel_gpus} GPUs"
    return "DataParallel was not used" if launch == "dp" else "ran to its end"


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
