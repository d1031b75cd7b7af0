"""What the user's code hears when it asks where a tensor is. Libraries hear the truth.

Tensors are not followed through operations. Once a process has used a GPU, all of them seem to be on its current one,
except those that the user's code has just fetched with `.cpu()` or `.to("cpu")`.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

import torch

from .. import places
from ..patching import Function, wrap
from . import devices

_fetched: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
_real_device = torch.Tensor.device.__get__
_real_is_cuda = torch.Tensor.is_cuda.__get__  # type: ignore[attr-defined]


def install() -> None:
    tensor_class: Any = torch.Tensor
    tensor_class.device = property(_device)
    tensor_class.is_cuda = property(_is_cuda)
    wrap(tensor_class, "get_device", _get_device)


def seems_on_gpu(tensor: Any) -> bool:
    return devices.in_use() and id(tensor) not in _fetched and _real_device(tensor) == devices.CPU


def on_host(tensor: Any) -> Any:
    """A tensor that comes from a GPU is a copy, which later steps do not change."""
    if not (_user_is_calling() and seems_on_gpu(tensor)):
        return tensor
    copy = tensor.clone()
    _fetched[id(copy)] = copy
    return copy


def on_gpu(tensor: Any) -> Any:
    return tensor.clone() if id(tensor) in _fetched else tensor


def _user_is_calling() -> bool:
    return places.in_users_code(next(places.outer_frames()))


def _device(tensor: Any) -> Any:
    if places.in_users_code(sys._getframe(1)) and seems_on_gpu(tensor):
        return torch.device("cuda", devices.current())
    return _real_device(tensor)


def _is_cuda(tensor: Any) -> bool:
    return (places.in_users_code(sys._getframe(1)) and seems_on_gpu(tensor)) or _real_is_cuda(tensor)


def _get_device(get_device: Function, tensor: Any) -> Any:
    return devices.current() if _user_is_calling() and seems_on_gpu(tensor) else get_device(tensor)
