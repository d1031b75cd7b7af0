"""Training that runs, and is wrong: the same data on every rank, schedulers that disagree, steps that move nothing."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable

from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Position, Verdict, fault
from ddpfix.smoke.process import Event, location_from


def _in_step(events: Iterable[Event]) -> list[dict[int, list[Event]]]:
    """For each group of ranks, and each optimizer if the events name one: every member's events in order."""
    streams: dict[tuple[str, str, str], dict[int, list[Event]]] = defaultdict(dict)
    for event in events:
        world, name, members, rank = event["channel"]
        by_rank = streams[world, name, event.get("optimizer", "")]
        for member in members:
            by_rank.setdefault(member, [])
        by_rank[rank].append(event)
    return list(streams.values())


def _position(event: Event, doing: str) -> Position:
    return Position(event["channel"][3], location_from(event["location"]), doing)


def unsharded_data(history: History) -> Verdict | None:
    if not history.comparison.backwards_compared and not history.events["step"]:
        return None
    for by_rank in _in_step(history.events["batch"]):
        first, *others = ([event["checksum"] for event in events] for events in by_rank.values())
        # One input that never changes is a placeholder, not a data set.
        if None not in first and len(set(first)) > 1 and all(other == first for other in others):
            checksums = ", ".join(f"{checksum:08x}" for checksum in first[:2]) + ", ..." * (len(first) > 2)
            return fault(
                "unsharded-data",
                f"every rank trains on the same {len(first)} batches",
                [_position(events[0], f"gets batches with checksums {checksums}") for events in by_rank.values()],
                "Give the DataLoader a `DistributedSampler`, or draw the data with a seed that depends on the rank.",
            )
    return None


def divergent_schedulers(history: History) -> Verdict | None:
    for by_rank in _in_step(history.events["scheduler"]):
        for events in zip(*by_rank.values(), strict=False):
            for field, verb in (("given", "is given"), ("rates", "sets")):
                if not all(_are_close(event[field], events[0][field]) for event in events):
                    return fault(
                        "divergent-ranks",
                        f"the scheduler {verb} different values on different ranks",
                        [_position(each, f"has a scheduler that {verb} {_listed(each[field])}") for each in events],
                        "Average a metric with `dist.all_reduce` first, and keep the rank out of a schedule.",
                    )
        if history.status == 0 and len({len(events) for events in by_rank.values()}) > 1:
            return fault("divergent-ranks", "the ranks step the scheduler unequally often", _counts(by_rank), _ON_ALL)
    return None


_ON_ALL = "Call its `step` on every rank, with the same value."


def _counts(by_rank: dict[int, list[Event]]) -> list[Position]:
    most_first = sorted(by_rank.items(), key=lambda item: -len(item[1]))
    return [
        _position(events[-1], f"makes scheduler step {len(events)}") if events else Position(rank, None, "makes none")
        for rank, events in most_first
    ]


def _are_close(ones: list[float | None], others: list[float | None]) -> bool:
    return len(ones) == len(others) and all(
        one is None or other is None or math.isclose(one, other) or (math.isnan(one) and math.isnan(other))
        for one, other in zip(ones, others, strict=True)
    )


def _listed(values: list[float | None]) -> str:
    return ", ".join(dict.fromkeys(f"{value:.9g}" for value in values if value is not None)) or "nothing"


def idle_optimizer(history: History) -> Verdict | None:
    steps = [step for step in history.events["step"] if step["pid"] in history.processes]
    if stale := [step for step in steps if step["stale"]]:
        count, held = stale[0]["stale"], stale[0]["held"]
        return fault(
            "sharded-state",
            "the optimizer's steps move no weight of the model"
            if count == held
            else f"the optimizer's steps miss {count} of its {held} parameters",
            _of_each_rank(stale, history, "steps parameters that FSDP has replaced"),
            "Build the optimizer after sharding the model.",
        )
    if steps and history.status == 0 and not any(step["is_effective"] for step in steps):
        return fault(
            None,
            "the optimizer's steps move no weight of the model",
            _of_each_rank(steps, history, "steps parameters that have no gradient"),
            "See that it holds the model's parameters, and that no `zero_grad` comes between `backward` and `step`.",
        )
    return None


def _of_each_rank(steps: list[Event], history: History, doing: str) -> list[Position]:
    first = {history.processes[step["pid"]].rank or 0: step for step in reversed(steps)}
    return [Position(rank, location_from(first[rank]["location"]), doing) for rank in sorted(first)]
