"""Match the ranks' collectives with each other, to find those that can never complete."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from ddpfix.smoke.process import Collective, Event, Process, location_from
from ddpfix.smoke.runtime.locations import Location


@dataclass(eq=False)
class Channel:
    """Ranks that must make the same calls in the same order."""

    world: str
    members: list[int]
    made: Counter[int] = field(default_factory=Counter)
    incomplete: dict[int, dict[int, Call]] = field(default_factory=dict)
    """By sequence number and by rank, the calls that not all members have matched."""


class Call(NamedTuple):
    channel: Channel
    sequence: int
    process: Process
    name: str
    signature: str
    location: Location | None
    gpu: str | None
    """The GPU that NCCL would run it on, where that is known."""

    @property
    def absent(self) -> list[int]:
        return [rank for rank in self.channel.members if self.channel.made[rank] <= self.sequence]


class Stall(NamedTuple):
    cause: str
    calls: list[Call]
    departed: Process | None = None


class SharedGpu(NamedTuple):
    calls: list[Call]


class Channels:
    def __init__(self, processes: dict[int, Process]) -> None:
        self._processes = processes
        self._channels: dict[tuple[str, str], Channel] = {}
        self._members: dict[tuple[str, int], Process] = {}
        self._blocking: dict[Process, Call] = {}
        self.callers: dict[Collective, dict[Process, int]] = defaultdict(dict)
        """For each caller of a collective, how many calls it had made once it had made that one."""
        self.matches_messages = True

    @property
    def were_used(self) -> bool:
        return bool(self._channels)

    def enter(self, process: Process, event: Event) -> Stall | SharedGpu | None:
        """Add a call. If another rank has made a different one at this position in the sequence, that is a stall."""
        world, name, members, rank = event["channel"]
        if event["signature"] == "message" and not self.matches_messages:
            return None
        channel = self._channels.setdefault((world, name), Channel(world, members))
        self._members[world, rank] = process
        sequence = channel.made[rank]
        channel.made[rank] += 1
        call = Call(
            channel,
            sequence,
            process,
            event["name"],
            event["signature"],
            location_from(event["location"]),
            event["gpu"],
        )
        process.collectives.append((world, name, sequence))
        self.callers[world, name, sequence][process] = len(process.collectives)
        if event["blocks"]:
            self._blocking[process] = call
        together = channel.incomplete.setdefault(sequence, {})
        together[rank] = call
        if any(other.signature != call.signature for other in together.values()):
            return Stall("the ranks are in different collectives", list(together.values()))
        if call.gpu and len(sharing := [other for other in together.values() if other.gpu == call.gpu]) > 1:
            return SharedGpu(sharing)
        if not call.absent:
            del channel.incomplete[sequence]
        return None

    def waiting_in(self, process: Process) -> Call | None:
        call = self._blocking.get(process)
        return call if call and self._awaited(call) else None

    def stall(self) -> Stall | None:
        return self._wait_for_departed_rank() or self._deadlock()

    def _incomplete(self) -> list[Call]:
        pending = (sequence for channel in self._channels.values() for sequence in channel.incomplete.values())
        return [call for sequence in pending for call in sequence.values()]

    def _wait_for_departed_rank(self) -> Stall | None:
        if any(process.has_left for process in self._processes.values()):
            for call in self._incomplete():
                for peer in self._awaited(call):
                    if peer and peer.has_left and not self._may_return(call, peer):
                        return Stall(f"rank {peer.rank} has left while another waits for it", [call], peer)
        return None

    @staticmethod
    def _may_return(call: Call, peer: Process) -> bool:
        """A process that has destroyed one group can still join the next."""
        return call.name == "init_process_group" and not peer.is_ending

    def _deadlock(self) -> Stall | None:
        """Ranks that wait for each other, in different groups or for messages."""
        stuck = {process: call for process in self._blocking if (call := self.waiting_in(process))}
        while free := [process for process, call in stuck.items() if stuck.keys().isdisjoint(self._awaited(call))]:
            for process in free:
                del stuck[process]
        return Stall("the ranks wait for each other in different collectives", list(stuck.values())) if stuck else None

    def _awaited(self, call: Call) -> list[Process | None]:
        if call.signature == "message" and not self.matches_messages:
            return []
        return [self._members.get((call.channel.world, rank)) or self._sibling(call, rank) for rank in call.absent]

    def _sibling(self, call: Call, rank: int) -> Process | None:
        """The process that should be this rank, though it has not joined: one started along with the caller."""
        siblings = [process for process in self._processes.values() if process.parent == call.process.parent]
        same_rank = [process for process in siblings if process.rank == call.process.rank]
        candidates = [process for process in siblings if process.rank == rank]
        generation = same_rank.index(call.process)
        return candidates[generation] if len(candidates) >= len(same_rank) else None
