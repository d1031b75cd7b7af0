"""Compare the checksums that the ranks take of their parameters, and name the likely cause of a difference."""

from __future__ import annotations

from typing import Any, NamedTuple

from ddpfix.smoke.process import Event, location_from
from ddpfix.smoke.runtime.locations import Location


class Cause(NamedTuple):
    text: str
    remedy: str = ""
    rule: str | None = None


class Drift(NamedTuple):
    parameter: str
    ranks: tuple[int, int]
    when: str
    location: Location | None
    cause: Cause


class Comparison:
    def __init__(self) -> None:
        self.steps_compared = self.backwards_compared = 0
        self.learning_rate_was_zero = True
        """In every step."""
        self._unmatched: dict[tuple[Any, ...], dict[int, Event]] = {}
        self._last_step: dict[tuple[Any, ...], Event] = {}

    def add(self, event: Event) -> Drift | None:
        world, channel, members, rank = event["channel"]
        model = (world, channel, event["model"])
        is_step = event["moment"] == "step"
        if is_step:
            self._last_step[model] = event
            self.learning_rate_was_zero &= event["rates"] == [0]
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
                    cause = _likely_cause(name, by_rank[first], by_rank[other])
                    return Drift(name, (first, other), when, location_from(blamed["location"]), cause)
        return None


def unused_parameters(names: list[str]) -> Cause:
    listed = ", ".join(f"`{name}`" for name in names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
    return Cause(
        f"no gradient reached {listed}, so DDP could not finish averaging",
        "Remove or freeze what is unused before the wrap, or pass `find_unused_parameters=True` to DDP.",
        "unused-parameters",
    )


def _likely_cause(name: str, one: Event, other: Event) -> Cause:
    if one["steps"] != other["steps"]:
        text = f"they have made {one['steps']} and {other['steps']} optimizer steps"
        return Cause(text, "Make every step on every rank.", "divergent-ranks")
    if one["moment"] == "backward":
        return Cause("it was changed outside an optimizer step", "Change or load weights alike on every rank.")
    if not (one["averaged"] and other["averaged"]):
        remedy = "Run the forward pass through the DDP wrapper, and the last one of a step outside `no_sync`."
        return Cause("DDP averaged no gradients for this step", remedy, "bypassed-sync")
    if unused := one["unused"] or other["unused"]:
        return unused_parameters(unused)
    if name in one["not_reduced"]:
        remedy = "Add and unfreeze parameters before the wrap."
        return Cause("it was frozen or missing when DDP wrapped the model, so its gradient is not averaged", remedy)
    if one["rates"] != other["rates"]:
        text = f"their learning rates differ: {one['rates']} and {other['rates']}"
        return Cause(text, "Set the rate, and step the scheduler, alike on every rank.", "divergent-ranks")
    if one["gradients"] != other["gradients"]:
        remedy = "Look for a backward pass past the wrapper, or for clipping or scaling that depends on the rank."
        return Cause("their gradients were changed after DDP averaged them", remedy)
    return Cause(
        "gradients and learning rates agree, so the optimizers' state or the weights before the step differ",
        "Load a checkpoint, and the optimizer's state, on every rank.",
    )
