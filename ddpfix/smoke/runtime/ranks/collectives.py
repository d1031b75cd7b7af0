"""Record the collectives and messages of `torch.distributed`."""

from __future__ import annotations

import inspect
from functools import lru_cache, partial
from typing import Any

import torch
import torch.distributed as dist

from .. import calls, journal
from ..gpu import devices
from ..patching import Function, modules_under, wrap_everywhere
from . import groups, nccl, uneven

_COLLECTIVES = (
    *("barrier", "monitored_barrier", "broadcast", "broadcast_object_list", "all_reduce", "all_reduce_coalesced"),
    *("reduce", "all_gather", "all_gather_coalesced", "all_gather_object", "all_gather_into_tensor"),
    *("all_gather_single", "_all_gather_base", "gather", "gather_object", "scatter", "scatter_object_list"),
    *("reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single", "all_to_all", "all_to_all_single"),
)
_SAME_SIZE_ON_EVERY_RANK = (
    *("all_reduce", "broadcast", "reduce", "gather", "scatter", "all_gather", "all_gather_into_tensor"),
    *("all_gather_single", "_all_gather_base", "reduce_scatter_tensor", "reduce_scatter_single"),
)
"""In their first argument."""
_ROOTED = ("broadcast", "broadcast_object_list", "reduce", "gather", "gather_object", "scatter", "scatter_object_list")
_NEW_NAMES = {
    "_all_gather_base": "all_gather_single",
    "all_gather_into_tensor": "all_gather_single",
    "reduce_scatter_tensor": "reduce_scatter_single",
}
_MESSAGES = ("send", "isend", "recv", "irecv")

_signature = lru_cache(maxsize=None)(inspect.signature)


def install() -> None:
    replacements: dict[str, Function] = {
        **{name: partial(_collective, name) for name in _COLLECTIVES},
        **{name: partial(_message, name) for name in _MESSAGES},
    }
    wrap_everywhere(dist.distributed_c10d, replacements, modules_under("torch.distributed"))


def _collective(name: str, collective: Function, /, *args: Any, **kwargs: Any) -> Any:
    call = _signature(collective).bind(*args, **kwargs)
    given = call.arguments
    if "device_ids" in given:
        given["device_ids"] = None
    if "device" in given:
        given["device"] = devices.real(given["device"])
    if name.startswith("all_") and not calls.is_muted():
        uneven.notice(given.get("tensor", given.get("obj")))
    channel = groups.channel_of(given.get("group"))
    gpu = _gpu(name, given)
    with calls.entering(channel, name, signature=_describe(name, given), blocks=not given.get("async_op"), gpu=gpu):
        return collective(*call.args, **call.kwargs)


def _gpu(name: str, given: dict[str, Any]) -> str | None:
    if "object" not in name:
        return nccl.gpu_for_tensors(given.get("group"), given.values())
    return nccl.gpu_for_objects(given.get("group")) if given.get("device") is None else None


def _describe(name: str, given: dict[str, Any]) -> str:
    """The name, with what the ranks must agree on."""
    details = []
    if name in _SAME_SIZE_ON_EVERY_RANK:
        first = next(iter(given.values()))
        details.append(
            " + ".join(str(_bytes(part)) for part in (first if isinstance(first, list) else [first])) + " bytes"
        )
    if name in _ROOTED:
        roots = [given[key] for key in ("src", "dst", "group_src", "group_dst") if given.get(key) is not None]
        details.append(f"root {int(roots[0]) if roots else 0}")
    name = _NEW_NAMES.get(name, name)
    return f"{name} ({', '.join(details)})" if details else name


def _bytes(tensor: Any) -> int:
    return tensor.numel() * tensor.element_size() if isinstance(tensor, torch.Tensor) else 0


def _message(name: str, message: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = _signature(message).bind(*args, **kwargs).arguments
    sends = name.endswith("send")
    channel = groups.channel_of(given.get("group"))
    if channel:
        side = "dst" if sends else "src"
        peer = given.get(side) if given.get(f"group_{side}") is None else channel.members[given[f"group_{side}"]]
        if peer is None:
            journal.write("receives_from_anyone")
            calls.note_other_synchronization()
            return message(*args, **kwargs)
        ends = [channel.rank, int(peer)] if sends else [int(peer), channel.rank]
        channel = channel._replace(name=f"{channel.name}:{ends}", members=ends)
    gpu = nccl.gpu_for_tensors(given.get("group"), given.values())
    with calls.entering(channel, name, signature="message", blocks=not name.startswith("i"), gpu=gpu):
        return message(*args, **kwargs)
