"""Compare the checksums that the ranks take of their parameters."""

from __future__ import annotations

from typing import Any, NamedTuple

from ddpfix.smoke.process import location_from
from ddpfix.smoke.runtime.locations import Location

Event = dict[str, Any]


class Drift(NamedTuple):
    parameter: str
    ranks: tuple[int, int]
    when: str
    location: Location | None
    cause: str


class Comparison:
    def __init__(self) -> None:
        self.steps_compared = self.backwards_compared = 0
        self._unmatched: dict[tuple[Any, ...], dict[int, Event]] = {}
        self._last_step: dict[tuple[Any, ...], Event] = {}

    def add(self, event: Event) -> Drift | None:
        world, channel, members, rank = event["channel"]
        model = (world, channel, event["model"])
        is_step = event["moment"] == "step"
        if is_step:
            self._last_step[model] = event
        moment = (*model, event["moment"], event["count"])
        by_rank = self._unmatched.setdefault(moment, {})
        by_rank[rank] = event
        if len(by_rank) < len(members):
            return None
        del self._unmatched[moment]
        self.steps_compared += is_step
        self.backwards_compared += not is_step
        # With no step seen, the script may update its parameters by hand, or through copies of them.
        blamed = event if is_step else self._last_step.get(model, event)
        if blamed["moment"] == "backward" and blamed["count"] == 1:
            return None
        when = f"{'after optimizer step' if blamed['moment'] == 'step' else 'at backward pass'} {blamed['count']}"
        first, *others = sorted(by_rank)
        for name, checksum in by_rank[first]["checksums"].items():
            for other in others:
                if by_rank[other]["checksums"].get(name) != checksum:
                    cause = next((each["cause"] for each in by_rank.values() if each["cause"]), "")
                    return Drift(name, (first, other), when, location_from(blamed["location"]), cause)
        return None
