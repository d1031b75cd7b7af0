"""Room on Python's stack for an interpreter that recurses deeply and often."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from ddpfix.project.nesting import recursion_limit

_Result = TypeVar("_Result")

_FRAMES = 8_000
_SPACER_SLOTS = 2**17


def with_room(work: Callable[[], _Result]) -> _Result:
    """Call `work` beneath a high recursion limit and one huge frame.

    From 3.11 on, CPython keeps frames in chunks of 16 KiB, and maps or unmaps one whenever a call crosses an edge:
    a tenth of our time. Chunks grow in powers of two, so a frame just past one leaves as much again for its callees.
    """

    def spacer() -> _Result:
        return work()

    spacer.__code__ = spacer.__code__.replace(co_stacksize=_SPACER_SLOTS)
    with recursion_limit(_FRAMES):
        return spacer()
