"""What the user's code hears when it asks where a tensor is. Libraries hear the truth.

Tensors are not followed through operations. Once a process has used a GPU, all of them seem to be on one,
except those known to be on the host: made without a device, loaded to the CPU, or moved there.

A library's `model.device` is the CPU too, so what is put on a `torch.device("cpu")` is only guessed to be on the host.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch

from .. import locations
from ..locations import user_is_calling
from ..patching import Function, wrap
from . import devices

_on_host: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_certainly_on_host: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_real_device = torch.Tensor.device.__get__
_real_is_cuda = torch.Tensor.is_cuda.__get__  # type: ignore[attr-defined]


def install() -> None:
    tensor_class: Any = torch.Tensor
    tensor_class.device = property(_device)
    tensor_class.is_cuda = property(_is_cuda)
    wrap(tensor_class, "get_device", _get_device)
    wrap(torch, "load", _load)
    wrap(torch, "from_numpy", _from_numpy)
    wrap(torch.nn.Module, "to", _move_module)
    wrap(torch.nn.Module, "cpu", lambda cpu, module: note_module_device(cpu(module), "cpu"))
    wrap(torch.nn.Module, "cuda", lambda cuda, module, device=None: note_module_device(cuda(module, device), "cuda"))


def seems_on_gpu(tensor: Any) -> bool:
    return devices.in_use() and id(tensor) not in _on_host and _real_device(tensor) == devices.CPU


def is_certainly_on_host(tensor: Any) -> bool:
    is_known = id(tensor) in _certainly_on_host and id(tensor) in _on_host
    return (is_known or not devices.in_use()) and _real_device(tensor) == devices.CPU


def made_on_host(tensor: Any, is_certain: bool = True) -> None:
    if user_is_calling() and isinstance(tensor, torch.Tensor):
        _on_host[id(tensor)] = tensor
        if is_certain:
            _certainly_on_host[id(tensor)] = tensor


def may_have_moved(tensor: Any) -> Any:
    """For a conversion that can change the device on real GPUs, and here may return the tensor itself."""
    _certainly_on_host.pop(id(tensor), None)
    return tensor


def moved_to_host(tensor: Any, is_certain: bool = True) -> Any:
    """A tensor that comes from a GPU is a copy, which later steps do not change."""
    if user_is_calling() and seems_on_gpu(tensor):
        tensor = tensor.clone()
        made_on_host(tensor, is_certain)
    return tensor if is_certain else may_have_moved(tensor)


def moved_to_gpu(tensor: Any) -> Any:
    return tensor.clone() if id(tensor) in _on_host else tensor


def _from_numpy(from_numpy: Function, array: Any) -> Any:
    """So that a move to a GPU copies it, and work there leaves the array alone."""
    tensor = from_numpy(array)
    made_on_host(tensor)
    return tensor


def _move_module(to: Function, module: Any, *args: Any, **options: Any) -> Any:
    return note_module_device(to(module, *args, **options), options.get("device", args[0] if args else None))


def note_module_device(module: Any, device: Any) -> Any:
    if devices.is_gpu(device):
        for tensor in (*module.parameters(), *module.buffers()):
            _on_host.pop(id(tensor), None)
    elif str(device) == "cpu":
        _on_host.update({id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
    return module


def _load(load: Function, f: Any, map_location: Any = None, *args: Any, **options: Any) -> Any:
    loaded = load(f, map_location, *args, **options)
    level = [loaded] if str(map_location) == "cpu" else []
    for _ in range(3):  # A tensor, a state dict, or a checkpoint of state dicts.
        _on_host.update({id(value): value for value in level if isinstance(value, torch.Tensor)})
        level = [value for holder in level if isinstance(holder, dict) for value in holder.values()]
    return loaded


def _device(tensor: Any) -> Any:
    if locations.in_user_code(sys._getframe(1)) and seems_on_gpu(tensor):
        return torch.device("cuda", devices.assumed_index())
    return _real_device(tensor)


def _is_cuda(tensor: Any) -> bool:
    return (locations.in_user_code(sys._getframe(1)) and seems_on_gpu(tensor)) or _real_is_cuda(tensor)


def _get_device(get_device: Function, tensor: Any) -> Any:
    return devices.assumed_index() if user_is_calling() and seems_on_gpu(tensor) else get_device(tensor)
