"""What the journal says of one process."""

from __future__ import annotations

import signal
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ddpfix.smoke.runtime.locations import Location

Event = dict[str, Any]
"""A line of the journal."""
Collective = tuple[str, str, int]
"""The world, the channel and the sequence number that all ranks' calls of one collective share."""


def location_from(value: Any) -> Location | None:
    return Location(*value) if value else None


class Error(NamedTuple):
    message: str
    location: Location | None
    missing: str | None
    """What the rehearsal lacks, if that is the cause."""
    lost_peer: bool
    traceback: tuple[Location, ...] = ()
    output_size: int | None = None
    """How much the process had printed by then."""

    @classmethod
    def from_field(cls, value: Any) -> Error | None:
        if not value:
            return None
        traceback = tuple(Location(*frame) for frame in value["traceback"])
        return cls(**{**value, "location": location_from(value["location"]), "traceback": traceback})


@dataclass(eq=False)
class Process:
    pid: int
    parent: int | None = None
    rank: int | None = None
    error: Error | None = None
    """What ended it."""
    unwinding: Error | None = None
    """What was on its way out when the process last called `torch.distributed`."""
    collectives: list[Collective] = field(default_factory=list)
    has_left: bool = False
    """It has destroyed its process group, or ended."""
    is_ending: bool = False
    last_location: Location | None = None
    status: int | None = None

    @property
    def has_joined(self) -> bool:
        return bool(self.collectives)

    @property
    def own_error(self) -> Error | None:
        """An error that is not just a consequence of another rank's end."""
        return next((error for error in (self.error, self.unwinding) if error and not error.lost_peer), None)

    @property
    def lost_peer(self) -> bool:
        return any(error and error.lost_peer for error in (self.error, self.unwinding))

    @property
    def has_failed(self) -> bool:
        """A helper may end with any status, and SIGTERM is how a parent stops a child."""
        died = self.rank is not None and self.status not in (None, 0, -signal.SIGTERM)
        return self.own_error is not None or (died and not self.lost_peer)
