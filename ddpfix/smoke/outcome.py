"""How a launch went."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from ddpfix.findings import Launch
from ddpfix.smoke.runtime.locations import Location

Result = Literal["ok", "crash", "hang", "drift", "fault", "timeout", "unsupported", "skipped"]
FAULTS: tuple[Result, ...] = ("crash", "hang", "drift", "fault")
PASSES: tuple[Result, ...] = ("ok", "skipped")


class Position(NamedTuple):
    """Where a rank is in the user's code, and what it does there: "waits in barrier"."""

    rank: int
    location: Location | None
    doing: str


@dataclass(frozen=True)
class Verdict:
    result: Result
    message: str
    rank: int | None = None
    location: Location | None = None
    positions: tuple[Position, ...] = ()
    hint: str = ""
    rule: str | None = None
    """The rule of `ddpfix check` for the same fault."""
    traceback: tuple[Location, ...] = ()
    output_size: int | None = None
    """How much of the log came before the error."""


def fault(rule: str | None, message: str, positions: Sequence[Position], hint: str) -> Verdict:
    """The script ran, and its training is wrong. The first position is the one to blame."""
    return Verdict("fault", message, positions[0].rank, positions[0].location, tuple(positions), hint, rule)


def unsupported(crash: Verdict, feature: str) -> Verdict:
    """For a crash that is the rehearsal's doing."""
    message = f"the script needs {feature}, which a rehearsal lacks"
    return replace(crash, result="unsupported", message=message, hint="", rule=None)


class Unreached(NamedTuple):
    location: Location
    what: str


@dataclass(frozen=True)
class Outcome:
    launch: Launch
    verdict: Verdict
    seconds: float
    log: Path
    """The output of the rank that the verdict is about."""
    unreached: tuple[Unreached, ...] = ()


def exit_status(outcomes: Collection[Outcome]) -> int:
    results = {outcome.verdict.result for outcome in outcomes}
    return 1 if results.intersection(FAULTS) else 0 if results.issubset(PASSES) else 2
