"""Write a collective to the journal before entering it. gloo may then abort or pair it wrongly: the record stands."""

from __future__ import annotations

import threading
from collections import Counter
from contextlib import contextmanager
from typing import Any, Iterator, NamedTuple

from . import failures, journal, locations


class Channel(NamedTuple):
    """Ranks that must make the same calls in the same order: a process group, or a sender and a receiver."""

    world: str
    name: str
    members: list[int]
    rank: int


class _Nesting(threading.local):
    depth = 0


_nesting = _Nesting()
_made: Counter[tuple[str, str]] = Counter()
world: Channel | None = None
"""The default process group, while there is one."""
total = 0
"""The calls recorded so far, in all channels."""
_other_synchronization_at = -1


def made(channel: Channel) -> int:
    return _made[channel.world, channel.name]


def note_other_synchronization() -> None:
    """The rank has waited for another in a way that the journal does not follow, such as by a lock."""
    global _other_synchronization_at
    _other_synchronization_at = total


def synchronized_otherwise() -> bool:
    """Since its last recorded call."""
    return _other_synchronization_at == total or is_muted()


def record(
    channel: Channel | None, name: str, *, signature: str = "", blocks: bool = True, gpu: str | None = None
) -> None:
    """Two ranks' calls match if their signatures are equal. By default that is the name."""
    global total
    if channel is None:
        note_other_synchronization()
    thread = threading.current_thread()
    # Callbacks in gloo's own threads come in no fixed order.
    if channel is None or len(channel.members) < 2 or _nesting.depth or isinstance(thread, threading._DummyThread):
        return
    _made[channel.world, channel.name] += 1
    total += 1
    journal.write(
        "entered",
        channel=channel,
        name=name,
        signature=signature or name,
        blocks=blocks and thread is threading.main_thread(),
        gpu=gpu,
        location=locations.here(),
        error=failures.in_flight(),
    )


@contextmanager
def entering(channel: Channel | None, name: str, **details: Any) -> Iterator[None]:
    """Record a call, but not the collectives that it is made of."""
    record(channel, name, **details)
    mute()
    try:
        yield
    finally:
        unmute()


def mute() -> None:
    _nesting.depth += 1


def unmute() -> None:
    _nesting.depth -= 1


def is_muted() -> bool:
    return _nesting.depth > 0
