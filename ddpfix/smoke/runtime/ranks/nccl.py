"""What NCCL demands of devices, and gloo does not. Where a tensor's device is a guess, nothing is demanded."""

from __future__ import annotations

from typing import Any, Iterable

import torch

from .. import calls, locations
from ..gpu import device_queries, devices
from . import groups


def gpu_for_tensors(group: Any, arguments: Iterable[Any]) -> str | None:
    """The physical GPU on which a collective runs, if that is known. Raises if NCCL is given a CPU tensor."""
    if calls.is_muted():
        return None
    backend = groups.backend_of(group)
    parts = (part for argument in arguments for part in (argument if isinstance(argument, list) else [argument]))
    tensors = [part for part in parts if isinstance(part, torch.Tensor)]
    if backend == "nccl" and locations.user_is_calling() and any(map(device_queries.is_certainly_on_host, tensors)):
        raise RuntimeError("No backend type associated with device type cpu (NCCL was given a tensor on the CPU)")
    if "nccl" in backend and tensors and device_queries.seems_on_gpu(tensors[0]):
        return devices.physical(devices.only_one_used())
    return None


def gpu_for_objects(group: Any) -> str | None:
    """Objects travel through the current device."""
    if groups.backend_of(group) == "nccl" and not groups.is_bound_to_device:
        return devices.physical(devices.current())
    return None
