"""How a launch went."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from ddpfix.findings import Launch
from ddpfix.smoke.runtime.locations import Location

Result = Literal["ok", "crash", "hang", "drift", "timeout", "unsupported"]
FAULTS: tuple[Result, ...] = ("crash", "hang", "drift")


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


def unsupported(feature: str, rank: int | None, location: Location | None) -> Verdict:
    return Verdict("unsupported", f"the script needs {feature}, which a rehearsal lacks", rank, location)


@dataclass(frozen=True)
class Outcome:
    launch: Launch
    verdict: Verdict
    seconds: float
    log: Path
    """The output of the rank that the verdict is about."""


def exit_status(outcomes: Collection[Outcome]) -> int:
    results = {outcome.verdict.result for outcome in outcomes}
    return 1 if results.intersection(FAULTS) else 0 if results <= {"ok"} else 2
