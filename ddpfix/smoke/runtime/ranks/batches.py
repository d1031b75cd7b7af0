"""Record a checksum of each batch that a parallel model is trained on."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from typing import Any, Iterator

import torch

from .. import calls, journal, locations
from . import weights

_DEEPEST = 5


def record(channel: calls.Channel | None, module: Any, inputs: Any) -> None:
    if channel and len(channel.members) > 1 and module.training and torch.is_grad_enabled():
        parts = list(_checksums(inputs, _DEEPEST))
        checksum = None if None in parts or not parts else zlib.crc32(repr(parts).encode())
        journal.write("batch", channel=channel, checksum=checksum, location=locations.here())


def _checksums(value: Any, depth: int) -> Iterator[object]:
    """None stands for a part that cannot be compared."""
    if isinstance(value, torch.Tensor):
        yield weights.checksum(value)
    elif value is None or isinstance(value, (str, bytes, int, float, torch.dtype)):
        yield repr(value)
    elif type(value).__module__ == "numpy" and hasattr(value, "tobytes"):
        yield zlib.crc32(value.tobytes())
    elif depth and isinstance(value, (list, tuple, Mapping)):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _checksums(part, depth - 1)
    elif depth and getattr(value, "__dict__", None) and not callable(value):
        yield from _checksums(value.__dict__, depth - 1)
    else:
        yield None
