"""Files that ranks fight over. Only the order of collectives decides, so a race that was won by luck is found too."""

from __future__ import annotations

import os
from collections import defaultdict
from itertools import combinations, product

from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Position, Verdict, fault
from ddpfix.smoke.process import Event, Process, location_from
from ddpfix.smoke.runtime.clock import PLACEHOLDER
from ddpfix.smoke.runtime.locations import Location

_CONFLICTS = {
    ("writes", "writes"): "two ranks overwrite `{}`",
    ("writes", "removes"): "one rank writes `{}` and another removes it",
    ("reads", "writes"): "one rank reads `{}` and another writes it",
    ("reads", "appends to"): "one rank reads `{}` and another appends to it",
    ("reads", "removes"): "one rank reads `{}` and another removes it",
}


def file_faults(history: History) -> list[Verdict]:
    """The first race on each path, after the names that differ by the clock."""
    accesses = [event for event in history.events["file"] if history.processes[event["pid"]].has_joined]
    lock_files = {event["path"] for event in history.events["locked"]}
    exempt = lock_files | _written_by_rank_aware_libraries(accesses)
    by_name: dict[str, list[Event]] = defaultdict(list)
    by_path: dict[str, list[Event]] = defaultdict(list)
    for access in accesses:
        if access["masked"] and access["action"] != "appends to":  # A log for each rank does no harm.
            by_name[access["masked"]].append(access)
        if not access["is_guarded"] and access["path"] not in exempt:
            by_path[access["path"]].append(access)
    found = [
        *(_own_clocks(name, same, history) for name, same in by_name.items()),
        *(_race(same, history) for same in by_path.values()),
    ]
    return [verdict for verdict in found if verdict]


def _written_by_rank_aware_libraries(accesses: list[Event]) -> set[str]:
    """A call that writes other files on each rank is meant for all of them, as is accelerate's `save_state`.

    If it also writes one file twice, the script can do nothing about it.
    """
    written: dict[Location | None, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
    for access in accesses:
        if access["by_library"] and access["action"] == "writes":
            written[location_from(access["location"])][access["pid"]].add(access["path"])
    calls = (list(by_process.values()) for by_process in written.values())
    return {path for sets in calls if any(each != sets[0] for each in sets) for path in set.intersection(*sets)}


def _by_process(accesses: list[Event], history: History) -> dict[Process, list[Event]]:
    grouped = defaultdict(list)
    for access in accesses:
        grouped[history.processes[access["pid"]]].append(access)
    return dict(sorted(grouped.items(), key=lambda item: item[0].rank or 0))


def _own_clocks(name: str, accesses: list[Event], history: History) -> Verdict | None:
    depth = name.count("/")
    for (one, ones), (other, others) in combinations(_by_process(accesses, history).items(), 2):
        made, made_too = ({tuple(each["path"].split("/")[: depth + 1]) for each in side} for side in (ones, others))
        if made.isdisjoint(made_too) and _work_together(one, other):
            return fault(
                "file-race",
                f"each rank takes the {PLACEHOLDER} in `{_shown(name)}` from its own clock, so the names can differ",
                [_position(others[-1], history), _position(ones[-1], history)],
                "Make the name on rank 0, and send it to the others with `dist.broadcast_object_list`.",
            )
    return None


def _race(accesses: list[Event], history: History) -> Verdict | None:
    for (one, ones), (other, others) in combinations(_by_process(accesses, history).items(), 2):
        for pair in product(ones, others) if _work_together(one, other) else ():
            for first, second in (pair, pair[::-1]):
                conflict = _CONFLICTS.get((first["action"], second["action"]))
                if conflict and not (_precedes(first, second, history) or _precedes(second, first, history)):
                    return fault(
                        "file-race",
                        conflict.format(_shown(first["path"])) + ", with no collective between",
                        [_position(first, history), _position(second, history)],
                        "Put `dist.barrier()` between the two."
                        if first["action"] == "reads"
                        else "Let one rank do it, or give each rank a path of its own.",
                    )
    return None


def _work_together(one: Process, other: Process) -> bool:
    """Not so if the script has spawned one set of ranks after another."""
    return one.collectives[0] in other.collectives


def _precedes(first: Event, second: Event, history: History) -> bool:
    """Whether a chain of collectives leads from one access to the other: the happens-before relation."""
    source, target = history.processes[first["pid"]], history.processes[second["pid"]]
    reached = {source: first["collectives_before"]}
    pending = [source]
    for process in pending:
        for index in range(reached[process], len(process.collectives)):
            for peer, after in history.channels.callers[process.collectives[index]].items():
                if peer is target and after <= second["collectives_before"]:
                    return True
                if after < reached.get(peer, after + 1):
                    reached[peer] = after
                    pending.append(peer)
            if target in reached and len(reached) == len(history.ranks):
                break  # Each rank is reached; later calls would only reach it later.
    return False


def _position(access: Event, history: History) -> Position:
    rank = history.processes[access["pid"]].rank or 0
    return Position(rank, location_from(access["location"]), f"{access['action']} {_shown(access['path'])}")


def _shown(path: str) -> str:
    relative = os.path.relpath(path)
    return path if relative.startswith("..") else relative
