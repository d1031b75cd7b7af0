"""Run FSDP on the CPU, follow the parameters that it replaces, and record the collectives of DTensor."""

from __future__ import annotations

import inspect
import sys
from contextlib import contextmanager, nullcontext
from functools import partial
from types import FrameType
from typing import Any, Iterator

import torch

from .. import calls
from ..emulation_errors import Unsupported
from ..gpu import device_queries, devices, streams
from ..patching import Function, modules_under, override, when_imported, wrap, wrap_everywhere
from . import batches, groups, optimizers

_FUNCTIONAL_COLLECTIVES = (
    *("broadcast", "all_reduce", "all_gather_single", "all_gather_tensor", "all_to_all_single"),
    *("reduce_scatter_single", "reduce_scatter_tensor"),
)


def install() -> None:
    when_imported("torch.distributed.fsdp", _patch_fsdp)
    when_imported("torch.distributed._functional_collectives", _record_functional_collectives)


def _patch_fsdp(fsdp: Any) -> None:
    wrap(fsdp.FullyShardedDataParallel, "__init__", _create_wrapper)
    wrap(fsdp.FullyShardedDataParallel, "forward", _forward)
    wrap_everywhere(fsdp, {"fully_shard": _fully_shard}, modules_under("torch.distributed"))
    initializing = sys.modules.get("torch.distributed.fsdp._init_utils")
    wrap(initializing, "_get_compute_device", lambda *args, **kwargs: devices.CPU)
    wrap(initializing, "_check_module_states_for_sync_module_states", lambda *args: None)
    wrap(initializing, "_sync_module_params_and_buffers", _sync_module_states)
    # It would free the memory that it takes for the GPU's, which here is the only copy.
    wrap(getattr(initializing, "FlatParamHandle", None), "to_cpu", lambda *args: nullcontext())
    stubs = {"Stream": streams.Stream, "current_stream": streams.default_stream, "stream": streams.on_stream}
    override(torch.cpu, _is_device_handle, {**stubs, "device_count": devices.count})


def _is_device_handle(frame: FrameType) -> bool:
    """The wrapper's way to its device's module, of which it asks more than `torch.cpu` has."""
    return frame.f_globals.get("__name__") == "torch.distributed.fsdp._common_utils"


def _create_wrapper(init: Function, wrapper: Any, *args: Any, **kwargs: Any) -> None:
    if not hasattr(torch.cpu, "current_device"):
        raise Unsupported("real CUDA, or torch 2.2 or later, for FullyShardedDataParallel")
    call = inspect.signature(init).bind(wrapper, *args, **kwargs)
    device = call.arguments.get("device_id")
    devices.real("cuda" if device is None else device)
    call.arguments["device_id"] = devices.CPU
    with _replacing_parameters([call.arguments["module"]]):
        init(*call.args, **call.kwargs)
    if channel := groups.channel_of(wrapper.process_group):
        optimizers.sharded_models[wrapper] = channel


def _forward(forward: Function, wrapper: Any, /, *args: Any, **kwargs: Any) -> Any:
    if wrapper._is_root is not False:  # None until the first forward pass, which starts at the root.
        batches.record(optimizers.sharded_models.get(wrapper), wrapper.module, (args, kwargs))
    return forward(wrapper, *args, **kwargs)


def _sync_module_states(sync: Function, module: Any, params: Any, process_group: Any) -> None:
    with calls.entering(groups.channel_of(process_group), "FSDP's constructor"):
        sync(module, params, process_group)


def _fully_shard(shard: Function, module: Any, **options: Any) -> Any:
    modules = module if isinstance(module, list) else [module]
    mesh = options.get("mesh")
    if mesh is None:
        groups.select_device_for_mesh()
    with _replacing_parameters(modules):
        sharded = shard(module, **options)
    if channel := groups.channel_of(None if mesh is None else mesh.get_group(mesh.ndim - 1)):
        for each in modules:
            optimizers.sharded_models[each] = channel
            each.register_forward_pre_hook(_before_sharded_forward, with_kwargs=True)
    return sharded


def _before_sharded_forward(module: Any, args: Any, kwargs: Any) -> None:
    if module._get_fsdp_state()._is_root:
        batches.record(optimizers.sharded_models.get(module), module, (args, kwargs))


@contextmanager
def _replacing_parameters(modules: list[Any]) -> Iterator[None]:
    before = {id(parameter): parameter for module in modules for parameter in module.parameters()}
    yield
    for module in modules:
        device_queries.note_module_device(module, "cuda")
        for parameter in module.parameters():
            before.pop(id(parameter), None)
    optimizers.replaced_by_sharding.update(before)


def _record_functional_collectives(module: Any) -> None:
    """They go straight to C++, past the functions of `torch.distributed`."""
    if hasattr(module, "_resolve_group_name"):
        for name in _FUNCTIONAL_COLLECTIVES:
            wrap(module, name, partial(_functional_collective, module, name))


def _functional_collective(module: Any, name: str, collective: Function, /, *args: Any, **kwargs: Any) -> Any:
    given = inspect.signature(collective).bind(*args, **kwargs).arguments
    group_name = module._resolve_group_name(given["group"], given.get("tag", ""))
    channel = groups.channel_of(torch._C._distributed_c10d._resolve_process_group(group_name))
    with calls.entering(channel, f"DTensor's {name}"):
        return collective(*args, **kwargs)
