"""Record checksums of a DDP model's parameters. Ranks do not compare them: that would take collectives of its own."""

from __future__ import annotations

import ctypes
import weakref
import zlib
from collections import Counter
from typing import Any

import torch

from .. import calls, journal, locations

watched: weakref.WeakSet[Weights] = weakref.WeakSet()
_models_in_channel: Counter[tuple[str, str]] = Counter()


class Weights:
    def __init__(self, module: Any, channel: calls.Channel | None) -> None:
        self._module, self.channel = module, channel
        self.number = 0
        """Among the models of its process group, in the order of their wrapping."""
        self._steps = self._backwards = 0
        self._averaged = False
        self._reduced: list[str] = []
        self._unused: dict[str, None] = {}

    def watch(self, reduced: list[str], all_need_gradients: bool) -> None:
        """`reduced` names the parameters whose gradients DDP averages."""
        self._reduced, self._all_need_gradients = reduced, all_need_gradients
        if self.channel and len(self.channel.members) > 1:
            _models_in_channel[self.channel[:2]] += 1
            self.number = _models_in_channel[self.channel[:2]]
            watched.add(self)

    def parameters(self) -> dict[str, Any]:
        ignored = getattr(self._module, "_ddp_params_and_buffers_to_ignore", ())
        return {name: parameter for name, parameter in self._module.named_parameters() if name not in ignored}

    def on_backward(self) -> None:
        """All ranks get here together, so this also shows a step that only some of them made."""
        if self in watched and not calls.is_muted():
            self._backwards += 1
            self._averaged = True
            self._unused = dict.fromkeys(self._reduced if self._all_need_gradients else ())
            self._record("backward", self._backwards)

    def on_gradient(self, name: str) -> None:
        self._unused.pop(name, None)

    def report_unused(self) -> None:
        if self._unused:
            journal.write("unused_parameters", names=list(self._unused))

    def on_step(self, rates: dict[int, float | None]) -> None:
        """`rates` has the learning rate for the id of each parameter that the optimizer holds."""
        stepped = {name: parameter for name, parameter in self.parameters().items() if id(parameter) in rates}
        if stepped:
            self._steps += 1
            self.report_unused()
            self._record(
                "step",
                self._steps,
                averaged=self._averaged,
                unused=list(self._unused),
                not_reduced=sorted(stepped.keys() - set(self._reduced)),
                rates=list(dict.fromkeys(rates[id(parameter)] for parameter in stepped.values())),
                gradients=[checksum(each.grad) for each in stepped.values() if each.grad is not None],
            )
            self._averaged = False

    def _record(self, moment: str, count: int, **details: object) -> None:
        journal.write(
            "weights",
            channel=self.channel,
            model=self.number,
            moment=moment,
            count=count,
            steps=self._steps,
            checksums={name: checksum(parameter) for name, parameter in self.parameters().items()},
            location=locations.here(),
            **details,
        )


def checksum(value: Any) -> int | None:
    if isinstance(value, torch.nn.UninitializedParameter):
        return None
    tensor = value.detach()
    if type(tensor) is not torch.Tensor or tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested:
        return None  # Sharded, or otherwise not plain memory.
    tensor = tensor.contiguous()
    size = tensor.numel() * tensor.element_size()
    try:
        return zlib.crc32((ctypes.c_char * size).from_address(tensor.data_ptr())) if tensor.data_ptr() else 0
    except RuntimeError:  # It has no storage, as under `vmap`.
        return None
