"""Replay a launch's journal, and keep the first thing that went wrong: all that follows is a consequence of it."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property

from ddpfix.smoke.channels import Channels, SharedGpu, Stall
from ddpfix.smoke.drift import Comparison, Drift
from ddpfix.smoke.process import Error, Event, Process, location_from
from ddpfix.smoke.sources import Sources

Failure = Process | Stall | SharedGpu | Drift


class History:
    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        """The script's own processes. The launcher, workers and helpers are not among them."""
        self.channels = Channels(self.processes)
        self.comparison = Comparison()
        self.failure: Failure | None = None
        self.events: dict[str, list[Event]] = defaultdict(list)
        """By kind, those that are judged once the launch is over."""
        self.flags: dict[str, str] = {}
        """The script's options, by the attribute that holds each."""
        self.status: int | None = None
        """Of the process that the launch started."""
        self.nonfatal_errors: list[tuple[Process | None, Error]] = []
        """Those that ended only a thread, a helper or the launcher."""
        self.torch_error = ""
        self.shortened: set[tuple[int | None, int | None]] = set()
        """The samples and the batch size of each DataLoader that was cut short."""
        self.uneven_lengths: dict[int, int] = {}
        """By rank, the batches of the last loader that was longer on some of them."""
        self.data_parallel_gpus = 0
        self.first_pid = 0

    @property
    def running(self) -> list[Process]:
        return [process for process in self.processes.values() if process.status is None]

    @property
    def is_over(self) -> bool:
        if isinstance(self.failure, Process):  # Its traceback is printed as it ends, or by the process that spawned it.
            return self.first_ancestor(self.failure).status is not None
        if isinstance(self.failure, Stall):  # Wait for ranks that may still report an error.
            called = {call.process for call in self.failure.calls}
            return all(each in called or self.channels.waiting_in(each) for each in self.ranks if each.status is None)
        return self.failure is not None or (self.status is not None and all(p.is_ending for p in self.running))

    @property
    def ranks(self) -> list[Process]:
        """The processes that do the work: not one that only spawns them."""
        parents = {process.parent for process in self.processes.values() if process.rank is not None}
        return [
            process
            for process in self.processes.values()
            if process.rank is not None and (process.pid not in parents or process.has_joined)
        ]

    @property
    def spawns_ranks(self) -> bool:
        return any(process.parent in self.processes for process in self.ranks)

    @cached_property
    def sources(self) -> Sources:
        """To be read only once the launch is over."""
        executed = (tuple(event["statement"]) for event in self.events["executed"])
        return Sources((event["path"] for event in self.events["loaded"]), executed)

    @property
    def activity(self) -> str:
        steps = self.comparison.steps_compared
        return f"{steps} optimizer steps" if steps > 1 else "" if self.processes else "starting"

    def first_ancestor(self, process: Process) -> Process:
        """The process that the launch started, into whose log this one writes."""
        return self.first_ancestor(self.processes[process.parent]) if process.parent in self.processes else process

    def add(self, event: Event) -> None:
        failure = self._apply(event, self.processes.get(event.get("process") or event["pid"]))
        if self.failure is None:
            self.failure = failure or self.channels.stall()

    def _apply(self, event: Event, process: Process | None) -> Failure | None:
        error, location = Error.from_field(event.get("error")), location_from(event.get("location"))
        if event["event"] == "ended" and event["process"] == self.first_pid:
            self.status = event["status"]
        match event["event"], process:
            case "launched", _:
                self.first_pid = event["pid"]
            case "began", _:
                process = self.processes.setdefault(event["pid"], Process(event["pid"], event["parent"]))
                process.rank, process.has_left = event["rank"], False
            case "entered", Process():
                process.unwinding = error
                return self.channels.enter(process, event)
            case "weights", _:
                return self.comparison.add(event)
            case "destroyed", Process():
                process.has_left, process.last_location, process.unwinding = True, location, error or process.unwinding
            case "exiting", Process(is_ending=False):
                process.last_location = location or process.last_location
            case "left", Process():
                process.has_left = process.is_ending = True
            case "failed", Process():
                process.error = process.error or error
                return process if process.own_error else None
            case "ended", Process() if process.status is None:
                process.status, process.has_left, process.is_ending = event["status"], True, True
                return process if process.status and process.has_failed else None
            case "failed" | "thread_failed", _ if error:
                self.nonfatal_errors.append((process, error))
            case "torch_unusable", _:
                self.torch_error = event["message"]
            case "shortened", _:
                self.shortened.add((event["samples"], event["batch_size"]))
            case "uneven", _:
                self.uneven_lengths = dict(event["lengths"])
            case "data_parallel", _:
                self.data_parallel_gpus = event["gpus"]
            case "receives_from_anyone", _:
                self.channels.matches_messages = False
            case "options", _:
                self.flags.update(event["flags"])
            case "file", Process():
                self.events["file"].append({**event, "collectives_before": len(process.collectives)})
            case "scheduler", _ if self.failure:  # Once the weights differ, so will any metric.
                pass
            case kind, _:
                self.events[kind].append(event)
        return None
