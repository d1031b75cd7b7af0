"""`nn.DataParallel` scatters, replicates and gathers as on GPUs. The replicas run one after another."""

from __future__ import annotations

import sys
from typing import Any, Sequence

import torch

from .. import journal
from ..patching import Function, wrap, wrap_everywhere
from . import devices


class _Scatter:
    @staticmethod
    def apply(gpus: Sequence[Any], sizes: Sequence[int] | None, dim: int, tensor: Any) -> Any:
        return tensor.split(list(sizes), dim) if sizes else tensor.chunk(len(gpus), dim)


class _Gather:
    @staticmethod
    def apply(device: Any, dim: int, *tensors: Any) -> Any:
        scalars = dim == 0 and all(tensor.dim() == 0 for tensor in tensors)
        return torch.stack(tensors) if scalars else torch.cat(tensors, dim)


def install() -> None:
    # By name: the package has functions that shadow these modules.
    parts = ("data_parallel", "parallel_apply", "replicate", "scatter_gather")
    wrapper, applying, replicating, scattering = (sys.modules[f"torch.nn.parallel.{part}"] for part in parts)
    wrap(torch.nn.DataParallel, "__init__", _create)
    wrap(replicating, "_broadcast_coalesced_reshape", _copy_to_each)
    wrap_everywhere(applying, {"parallel_apply": _apply_in_turn}, [wrapper, torch.nn.parallel])
    wrap_everywhere(wrapper, {"data_parallel": _run_once}, [torch.nn.parallel])
    scattering.Scatter, scattering.Gather = _Scatter, _Gather  # type: ignore[attr-defined]


def _create(
    _: Function, wrapper: Any, module: Any, device_ids: Any = None, output_device: Any = None, dim: int = 0
) -> None:
    super(torch.nn.DataParallel, wrapper).__init__()
    wrapper.module, wrapper.device_ids = module, []
    if devices.count():
        asked = range(devices.count()) if device_ids is None else device_ids
        wrapper.device_ids = [devices.index_of(device) for device in asked]
        wrapper.output_device = wrapper.device_ids[0] if output_device is None else devices.index_of(output_device)
        wrapper.src_device_obj = devices.real(wrapper.device_ids[0])
        wrapper.dim = dim
        journal.write("data_parallel", gpus=len(wrapper.device_ids))


def _copy_to_each(_: Function, tensors: Sequence[Any], gpus: Sequence[int], detach: bool = False) -> list[list[Any]]:
    """Only the first replica shares memory with the model, so only its changes to buffers last."""
    sources = [tensor.detach() if detach else tensor for tensor in tensors]
    first = [source.view_as(source) if source.layout == torch.strided else source.clone() for source in sources]
    return [first, *([source.clone() for source in sources] for _ in gpus[1:])]


def _apply_in_turn(_: Function, modules: Any, inputs: Any, kwargs_tup: Any = None, devices: Any = None) -> list[Any]:
    calls = zip(modules, inputs, kwargs_tup or [{}] * len(modules), devices or [None] * len(modules))
    return [_apply(*call) for call in calls]


def _apply(replica: Any, arguments: Any, options: dict[str, Any], gpu: Any) -> Any:
    with devices.Selected(gpu):
        return replica(*(arguments if isinstance(arguments, (list, tuple)) else [arguments]), **options)


def _run_once(
    _: Function,
    module: Any,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    arguments = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    return torch.nn.DataParallel(module, device_ids, output_device, dim)(*arguments, **(module_kwargs or {}))
