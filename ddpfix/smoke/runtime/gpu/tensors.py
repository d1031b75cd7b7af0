"""Moves between devices, and the old types such as `torch.cuda.FloatTensor`."""

from __future__ import annotations

from typing import Any

import torch

from ..locations import outside_torch, user_is_calling
from ..patching import Function, override, wrap
from . import amp, device_queries, devices

_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")


class _CudaTensorType(type):
    on_cpu: Any

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        devices.real("cuda" if device is None else device)
        return cls.on_cpu(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.on_cpu) and device_queries.seems_on_gpu(instance)


def install() -> None:
    wrap(torch.Tensor, "cuda", _cuda)
    wrap(torch.Tensor, "cpu", lambda cpu, *args, **kwargs: device_queries.moved_to_host(cpu(*args, **kwargs)))
    wrap(torch.Tensor, "to", _to)
    wrap(torch.Tensor, "type", _type)
    wrap(torch.Tensor, "type_as", lambda convert, *args, **kw: device_queries.may_have_moved(convert(*args, **kw)))
    wrap(torch.Tensor, "record_stream", lambda _, tensor, stream: None)
    wrap(torch, "set_default_tensor_type", _set_default_type)
    for name in ("UntypedStorage", "TypedStorage", "_UntypedStorage", "_TypedStorage"):
        # As in `map_location=lambda storage, location: storage.cuda(rank)`.
        wrap(getattr(torch.storage, name, None), "cuda", _storage_to_gpu)
    override(torch.cuda, outside_torch, {f"{kind}Tensor": _cuda_type(f"{kind}Tensor") for kind in _TYPES})


def _cuda_type(name: str) -> type:
    on_cpu = getattr(torch, name)
    return _CudaTensorType(
        name, (), {"on_cpu": on_cpu, "dtype": on_cpu.dtype, "is_cuda": True, "__module__": "torch.cuda"}
    )


def _storage_to_gpu(_: Function, storage: Any, device: Any = None, *args: Any, **kwargs: Any) -> Any:
    devices.real(devices.named(device))
    return storage


def _cuda(_: Function, tensor: Any, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return tensor.to(devices.named(device), **options)


def _to(to: Function, tensor: Any, /, *args: Any, **options: Any) -> Any:
    device = options.get("device", args[0] if args else None)
    if "device" in options:
        options["device"] = devices.real(device)
    elif args:
        args = (devices.real(device), *args[1:])
    moved = to(tensor, *args, **options)
    amp.notice(moved.dtype)
    if devices.is_gpu(device):
        return device_queries.moved_to_gpu(moved)
    if isinstance(device, (str, torch.device)):
        return device_queries.moved_to_host(moved, is_certain=isinstance(device, str))
    return device_queries.may_have_moved(moved)


def _type(convert: Function, tensor: Any, dtype: Any = None, *args: Any, **kwargs: Any) -> Any:
    if dtype is None and user_is_calling() and device_queries.seems_on_gpu(tensor):
        return convert(tensor).replace("torch.", "torch.cuda.", 1)
    return device_queries.may_have_moved(convert(tensor, _real_type(dtype), *args, **kwargs))


def _set_default_type(set_default: Function, t: Any) -> None:
    set_default(_real_type(t))
    devices.may_default_to_gpu |= _real_type(t) is not t


def _real_type(tensor_type: Any) -> Any:
    if isinstance(tensor_type, _CudaTensorType):
        tensor_type = f"torch.cuda.{tensor_type.__name__}"
    if isinstance(tensor_type, str) and tensor_type.startswith("torch.cuda."):
        devices.real("cuda")
        return tensor_type.replace(".cuda", "")
    return tensor_type
