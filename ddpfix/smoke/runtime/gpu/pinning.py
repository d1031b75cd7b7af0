"""Pinned memory. Once the script has asked for some, every tensor tells it that it is pinned."""

from __future__ import annotations

import warnings
from typing import Any

import torch

from ..locations import user_is_calling
from ..patching import Function, wrap
from . import device_queries

_was_asked_for = False


def install() -> None:
    wrap(torch.Tensor, "pin_memory", _pin)
    wrap(torch.Tensor, "is_pinned", lambda *args, **kwargs: _was_asked_for and user_is_calling())
    wrap(torch.utils.data.DataLoader, "__iter__", _iterate)
    warnings.filterwarnings("ignore", "'pin_memory' argument is set as true but no accelerator")


def notice(pin_memory: object) -> None:
    global _was_asked_for
    _was_asked_for = _was_asked_for or bool(pin_memory)


def _pin(_: Function, tensor: Any, device: Any = None) -> Any:
    notice(True)
    pinned = tensor.clone()
    device_queries.made_on_host(pinned)
    return pinned


def _iterate(iterate: Function, loader: Any) -> Any:
    notice(loader.pin_memory)
    return iterate(loader)
