"""The emulated GPUs: how many there are, which is current, and what a request for one turns into."""

from __future__ import annotations

import numbers
import os
import threading
from typing import Any

import torch

from .. import settings

CPU = torch.device("cpu")


class _Selection(threading.local):
    index = 0


_selected = _Selection()
_used_by_pid = 0
_used: set[int] = set()
may_default_to_gpu = False
"""Whether the script has ever made a GPU the place for tensors that are given no device."""


def count() -> int:
    gpus = settings.current().gpus
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return gpus
    return min(gpus, sum(name.strip() not in ("", "-1") for name in visible.split(",")))


def current() -> int:
    return _selected.index


def assumed_index() -> int:
    """Where a tensor is taken to be. A rank may name its GPU in every move, and never make it the current one."""
    return min(_used) if len(_used) == 1 else current()


def only_one_used() -> int | None:
    return min(_used) if len(_used) == 1 else None


def none_used() -> bool:
    return not _used


def physical(index: int | None) -> str | None:
    """A name for a GPU that is the same in every process, whatever `CUDA_VISIBLE_DEVICES` shows to each."""
    if index is None or index >= count():
        return None
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    name = f"GPU {index if visible is None else visible.split(',')[index].strip()}"
    return f"{name} of node {os.environ.get('GROUP_RANK')}" if settings.current().nodes > 1 else name


def in_use() -> bool:
    """Whether this process has put anything on a GPU. A forked worker has not."""
    return _used_by_pid == os.getpid()


def is_gpu(device: Any) -> bool:
    if isinstance(device, str):
        return device.startswith("cuda")
    if isinstance(device, torch.device):
        return device.type == "cuda"
    return isinstance(device, numbers.Integral) and not isinstance(device, bool)


def index_of(device: Any) -> int:
    """The GPU that an argument names, or the error that CUDA has for one that does not exist."""
    if device is None:
        index = None
    elif isinstance(device, (str, torch.device)):
        if not is_gpu(device):
            raise ValueError(f"Expected a cuda device, but got: {device}")
        index = torch.device(device).index
    else:
        index = int(getattr(device, "idx", device))
    index = current() if index is None else index
    if index < 0:
        raise RuntimeError("Device index must not be negative")
    if index >= count():
        raise RuntimeError(f"CUDA error: invalid device ordinal (GPU {index} was asked for, of {count()})")
    return index


def named(device: Any = None) -> torch.device:
    return torch.device("cuda", index_of(device))


def select(device: Any) -> None:
    if not (isinstance(device, int) and device < 0):
        _selected.index = index_of(device)
        _used.add(_selected.index)


def real(device: Any) -> Any:
    """The device on which to make something that was asked for on this one."""
    global _used_by_pid
    if not is_gpu(device):
        return device
    _used.add(index_of(device))
    _used_by_pid = os.getpid()
    return CPU


class Selected:
    """`torch.cuda.device`."""

    def __init__(self, device: Any) -> None:
        self.idx = device if isinstance(device, int) else index_of(device)

    def __enter__(self) -> None:
        self._previous = current()
        select(self.idx)

    def __exit__(self, *error: object) -> None:
        _selected.index = self._previous
