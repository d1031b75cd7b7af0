"""Record checksums of a DDP model's parameters. Ranks do not compare them: that would take collectives of its own."""

from __future__ import annotations

import ctypes
import threading
import weakref
import zlib
from collections import Counter
from typing import Any

import torch

from .. import journal, locations
from ..patching import Function, wrap
from . import calls


class _Stepping(threading.local):
    active = False


_stepping = _Stepping()
_watched: weakref.WeakSet[Weights] = weakref.WeakSet()
_models_in_channel: Counter[tuple[str, str]] = Counter()


class Weights:
    def __init__(self, module: Any, channel: calls.Channel | None) -> None:
        self._module, self._channel = module, channel
        self.number = 0
        """Among the models of its process group, in the order of their wrapping."""
        self._steps = self._backwards = 0
        self._averaged = False
        self._unreached: dict[str, None] = {}

    def watch(self, all_need_gradients: bool) -> None:
        self._all_need_gradients = all_need_gradients
        if self._channel and len(self._channel.members) > 1:
            _models_in_channel[self._channel[:2]] += 1
            self.number = _models_in_channel[self._channel[:2]]
            _watched.add(self)

    def parameters(self) -> dict[str, Any]:
        ignored = getattr(self._module, "_ddp_params_and_buffers_to_ignore", ())
        return {name: parameter for name, parameter in self._module.named_parameters() if name not in ignored}

    def on_backward(self, expected: list[str]) -> None:
        """All ranks get here together, so this also shows a step that only some of them made."""
        if self in _watched and not calls.is_muted():
            self._backwards += 1
            self._averaged, self._unreached = True, dict.fromkeys(expected)
            self._record("backward", self._backwards, cause="")

    def on_gradient(self, name: str) -> None:
        self._unreached.pop(name, None)

    def on_step(self, stepped: set[int]) -> None:
        if not stepped.isdisjoint(map(id, self._module.parameters())):
            self._steps += 1
            self._record("step", self._steps, self._likely_cause())
            self._averaged = False

    def _likely_cause(self) -> str:
        if not self._averaged:
            return "DDP averaged no gradients for this step"
        if self._unreached and self._all_need_gradients:
            return f"no gradient reached {next(iter(self._unreached))}, so DDP could not finish averaging"
        return ""

    def _record(self, moment: str, count: int, cause: str) -> None:
        journal.write(
            "weights",
            channel=self._channel,
            model=self.number,
            moment=moment,
            count=count,
            checksums={name: _checksum(parameter) for name, parameter in self.parameters().items()},
            cause=cause,
            location=locations.here(),
        )


def _checksum(parameter: Any) -> int | None:
    tensor = parameter.detach()
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta:
        return None  # Sharded, or otherwise not plain memory.
    tensor = tensor.contiguous()
    size = tensor.numel() * tensor.element_size()
    return zlib.crc32((ctypes.c_char * size).from_address(tensor.data_ptr())) if size else 0


def install() -> None:
    # Each optimizer's class has its `step` wrapped by one of these, depending on the version.
    for name in ("_patch_step_function", "_hook_for_profile"):
        wrap(torch.optim.Optimizer, name, _follow_steps)


def _follow_steps(patch: Function, optimizer: Any) -> None:
    patch(optimizer)
    kind = type(optimizer)
    if not getattr(kind.step, "_ddpfix_follows", False):
        wrap(kind, "step", _step)
        kind.step._ddpfix_follows = True


def _step(step: Function, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """An optimizer inside another, as in ZeRO, may leave the ranks unequal until the outer one is done."""
    if _stepping.active or not _watched or calls.is_muted():
        return step(optimizer, *args, **kwargs)
    _stepping.active = True
    try:
        result = step(optimizer, *args, **kwargs)
    finally:
        _stepping.active = False
    stepped = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    for weights in list(_watched):
        weights.on_step(stepped)
    return result
