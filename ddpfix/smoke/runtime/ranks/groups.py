"""Start process groups on gloo, whatever was asked for, and name each in the same way on every rank."""

from __future__ import annotations

import atexit
import ctypes
import inspect
import os
import time
from collections import Counter
from datetime import timedelta
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed.rendezvous import rendezvous as meet

from .. import calls, failures, journal, locations, processes
from ..gpu import devices
from ..patching import Function, modules_under, override, when_imported, wrap, wrap_everywhere
from . import rendezvous

_TIMEOUT = timedelta(days=1)
"""The CPU is slower than the script's own timeouts allow for, and hangs are found without them."""


class Group(NamedTuple):
    channel: calls.Channel
    backend: Any
    """What the script asked for. None if it left the choice to torch."""


_groups: dict[int, Group] = {}
_made: Counter[tuple[int, ...]] = Counter()
is_bound_to_device = False
"""Whether the default group was given a `device_id`."""


def install() -> None:
    replacements: dict[str, Function] = {
        "init_process_group": _init_process_group,
        "new_group": _new_group,
        "destroy_process_group": _destroy_process_group,
    }
    wrap_everywhere(dist.distributed_c10d, replacements, modules_under("torch.distributed"))
    override(dist, locations.outside_torch, {"is_nccl_available": lambda: True, "get_backend": _get_backend})
    when_imported("torch.distributed.device_mesh", _put_meshes_on_cpu)


def channel_of(group: Any) -> calls.Channel | None:
    known = _groups.get(id(dist.group.WORLD if group is None else group))
    return known.channel if known else None


def backend_of(group: Any) -> str:
    """Left to choose, some versions of torch take gloo as well as NCCL."""
    known = _groups.get(id(dist.group.WORLD if group is None else group))
    return str(known.backend or "cpu:gloo,cuda:nccl").lower() if known else ""


def _get_backend(group: Any = None) -> Any:
    real = dist.distributed_c10d.get_backend(group)
    known = _groups.get(id(dist.group.WORLD if group is None else group))
    return (known.backend or "nccl") if known else real


def _on_gloo(function: Function, args: Any, kwargs: Any) -> tuple[dict[str, Any], Any]:
    """The call's arguments by name, made fit for gloo, and the backend that it asked for."""
    options = dict(inspect.signature(function).bind(*args, **kwargs).arguments)
    options.pop("pg_options", None)
    devices.real(options.pop("device_id", None))
    return {**options, "backend": "gloo", "timeout": _TIMEOUT}, options.get("backend")


def _init_process_group(init: Function, *args: Any, **kwargs: Any) -> None:
    global is_bound_to_device
    is_bound_to_device = kwargs.get("device_id") is not None
    options, backend = _on_gloo(init, args, kwargs)
    rendezvous.use_loopback()
    rank, size = options.get("rank", -1), options.get("world_size", -1)
    if dist.is_initialized() or (options.get("store") is not None and min(rank, size) < 0):
        init(**options)  # For torch's own error.
    if options.get("store") is None:
        store, rank, size = next(meet(options.pop("init_method", None) or "env://", rank, size))
        store.set_timeout(_TIMEOUT)
        options.update(store=store, rank=rank, world_size=size)
    world = os.path.basename(rendezvous.next_rendezvous_file(f"world{size}", rank))
    channel = calls.Channel(world, "all", list(range(size)), rank)
    processes.register_rank(rank)
    journal.write("group_started", size=size)
    if "OMP_NUM_THREADS" not in os.environ and size > 1:  # As torchrun does: ranks that fight for cores crawl.
        torch.set_num_threads(1)
    with calls.entering(channel, "init_process_group"):
        init(**options)
    _made.clear()
    calls.world = channel
    _keep(dist.group.WORLD, Group(channel, backend))


def _new_group(new_group: Function, *args: Any, **kwargs: Any) -> Any:
    options, backend = _on_gloo(new_group, args, kwargs)
    world = _groups.get(id(dist.group.WORLD))
    if world is None:
        return new_group(**options)
    members = world.channel.members if options.get("ranks") is None else sorted(map(int, options["ranks"]))
    _made[tuple(members)] += 1
    if world.channel.rank not in members:
        return new_group(**options)
    channel = world.channel._replace(name=f"{members}#{_made[tuple(members)]}", members=members)
    with calls.entering(channel, "new_group"):
        group = new_group(**options)
    _keep(group, Group(channel, backend or world.backend))
    return group


def _keep(group: Any, known: Group) -> None:
    """gloo can deadlock in its destructor, or abort if its threads are busy at exit. Neither is the script's fault."""
    if not _groups:
        atexit.register(time.sleep, 0.05)
    _groups[id(group)] = known
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(group))


def _destroy_process_group(destroy: Function, group: Any = None) -> None:
    if dist.is_initialized() and (group is None or group is dist.group.WORLD):
        journal.write("destroyed", location=locations.here(), error=failures.in_flight())
        rendezvous.release_ports()
        calls.world = None
    destroy(group)


def select_device_for_mesh() -> None:
    """A mesh picks the rank's GPU, unless the script has already turned to one."""
    if devices.count():
        if devices.none_used():
            rank = dist.get_rank() if dist.is_initialized() else 0
            devices.select(int(os.environ.get("LOCAL_RANK", rank % devices.count())))
        devices.real(devices.assumed_index())


def _put_meshes_on_cpu(device_mesh: Any) -> None:
    def create(init: Function, mesh: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        is_gpu = devices.is_gpu(device_type)
        init(mesh, "cpu" if is_gpu else device_type, *args, **kwargs)
        if is_gpu:
            select_device_for_mesh()

    wrap(getattr(device_mesh, "DeviceMesh", None), "__init__", create)
