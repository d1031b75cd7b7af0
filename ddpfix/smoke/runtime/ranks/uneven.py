"""Keep the cut from hiding loaders that differ in length between ranks: a longer one gets one batch more.

The rehearsal then hangs where the real run would. Ranks learn each other's lengths from files, without waiting: the
extra batch matters only in a loop whose every batch has a collective, and there the others have begun the pass too.
"""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

import torch

from .. import calls, journal, locations, settings, syntax

_lengths_were_shared = False


def notice(shared: Any) -> None:
    """Ranks that tell each other a cut length see to the difference themselves, and have just heard of none."""
    global _lengths_were_shared
    if type(shared) is torch.Tensor and shared.numel() == 1 and not shared.is_floating_point():
        shared = shared.item()
    _lengths_were_shared |= type(shared) is int and shared == settings.current().batches


class Pass:
    """A rank's pass over a loader, in a process group."""

    def __init__(self, world: calls.Channel, length: int) -> None:
        self._world, self._length = world, length
        self._calls = calls.made(world)
        self._is_in_step = True
        # Ranks that have made equally many collectives are at the same point of the script.
        self._stem = os.path.join(settings.current().scratch, f"pass-{world.world}-{self._calls}")
        location = locations.here()
        self._loop = f"{location.path}:{location.line}" if location else ""
        with open(f"{self._stem}-rank{world.rank}", "w", errors="surrogateescape") as file:
            file.write(f"{length} {self._loop}")

    def end_batch(self) -> None:
        before, self._calls = self._calls, calls.made(self._world)
        self._is_in_step &= self._calls > before

    def outlasts_another(self) -> bool:
        if _lengths_were_shared or not self._is_in_step or not _runs_to_the_end():
            return False
        lengths = self._lengths()
        if self._length <= min(lengths.values(), default=self._length):
            return False
        journal.write("uneven", lengths=list(lengths.items()))
        return True

    def _lengths(self) -> dict[int, int]:
        lengths = {}
        for rank in self._world.members:
            with suppress(OSError, ValueError), open(f"{self._stem}-rank{rank}", errors="surrogateescape") as file:
                length, _, loop = file.read().partition(" ")
                if loop == self._loop:
                    lengths[rank] = int(length)
        return lengths


def _runs_to_the_end() -> bool:
    """A loop that can stop early may do so on every rank alike, somewhere past the cut."""
    frames = filter(locations.in_user_code, locations.outer_frames())
    loops = [loop for frame in frames if (loop := syntax.loop_headed_by(frame))]
    return bool(loops) and not any(map(syntax.may_stop_early, loops))
