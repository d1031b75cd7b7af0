"""Run DistributedDataParallel on the CPU, and record the collectives that it makes in C++."""

from __future__ import annotations

import inspect
import sys
import weakref
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.join import Join
from torch.nn.parallel import DistributedDataParallel

from .. import calls, locations
from ..gpu import devices
from ..patching import Function, wrap
from . import batches, groups, nccl, weights


class _Reduction:
    """Follows DDP's reducer: a forward pass with gradients arms it, and the next backward pass averages them."""

    def __init__(self, module: Any, channel: calls.Channel | None) -> None:
        self.channel = channel
        self.weights = weights.Weights(module, channel)
        self.armed = self.has_run = False
        self.accumulators = {}
        with torch.enable_grad():
            for name, parameter in self.weights.parameters().items():
                if parameter.requires_grad and not isinstance(parameter, torch.nn.UninitializedParameter):
                    accumulator = parameter.expand_as(parameter).grad_fn.next_functions[0][0]
                    accumulator.register_hook(partial(_on_gradient, weakref.ref(self), name))
                    self.accumulators[name] = accumulator  # The hook lasts only as long as this does.

    def on_gradient(self, name: str) -> None:
        if self.armed:
            self.armed, self.has_run = False, True
            self.weights.on_backward()
            averaging = "DDP's all_reduce of gradients"
            calls.record(self.channel, averaging, signature=f"{averaging} (model {self.weights.number})")
        self.weights.on_gradient(name)


_reductions: weakref.WeakKeyDictionary[Any, _Reduction] = weakref.WeakKeyDictionary()


def _on_gradient(reference: weakref.ref[_Reduction], name: str, *gradients: Any) -> None:
    if reduction := reference():
        reduction.on_gradient(name)


class _RequestedDevice:
    """An attribute of DDP that the user's code reads as if the model were on a GPU."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        state = getattr(model, "__dict__", {})
        if self._name not in state:
            raise AttributeError(self._name)
        asked = state.get("_ddpfix_requested", {}) if locations.in_user_code(sys._getframe(1)) else {}
        return asked.get(self._name, state[self._name])

    def __set__(self, model: Any, value: Any) -> None:
        vars(model)[self._name] = value


def install() -> None:
    wrap(DistributedDataParallel, "__init__", _create)
    wrap(DistributedDataParallel, "forward", _forward)
    wrap(DistributedDataParallel, "_check_comm_hook", _check_hook)
    for name in ("device", "device_ids", "output_device"):
        setattr(DistributedDataParallel, name, _RequestedDevice(name))
    wrap(dist, "_broadcast_coalesced", _broadcast_buffers)
    wrap(Join, "__enter__", _enter_join)
    wrap(Join, "__exit__", _exit_join)


def _create(init: Function, model: Any, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(init).bind(model, *args, **kwargs)
    given = call.arguments
    device_ids = given.get("device_ids")
    gpu = devices.named(device_ids[0]) if device_ids and devices.is_gpu(device_ids[0]) else None
    if gpu is not None and len(device_ids or ()) == 1:  # Several are an error, which DDP raises.
        given.update(device_ids=None, output_device=None)
    channel = groups.channel_of(given.get("process_group"))
    reduction = _Reduction(given["module"], channel)  # First, so that its hooks run before DDP's.
    module_gpu = nccl.gpu_for_tensors(given.get("process_group"), list(reduction.weights.parameters().values())[:1])
    with calls.entering(channel, "DDP's constructor", gpu=module_gpu):
        init(*call.args, **call.kwargs)
    all_need_gradients = not model.find_unused_parameters and not model.static_graph
    reduction.weights.watch(list(reduction.accumulators), all_need_gradients)
    _reductions[model] = reduction
    if gpu is not None:
        model._ddpfix_requested = {"device": gpu, "device_ids": [gpu.index], "output_device": gpu.index}


def _forward(forward: Function, model: Any, /, *args: Any, **kwargs: Any) -> Any:
    reduction = _reductions.get(model)
    if reduction is None or not torch.is_grad_enabled():
        return forward(model, *args, **kwargs)
    batches.record(reduction.channel, model.module, (args, kwargs))
    reduction.weights.report_unused()
    rebuilds = model.static_graph or not model.find_unused_parameters
    if rebuilds and reduction.has_run and not model._has_rebuilt_buckets:
        calls.record(reduction.channel, "DDP's forward (broadcast of its bucket order)")
    output = forward(model, *args, **kwargs)
    reduction.armed = reduction.armed or model.require_backward_grad_sync
    return output


def _check_hook(check: Function, model: Any, hook: Any) -> None:
    if not getattr(hook, "__name__", "").startswith("bf16_compress"):  # For these, torch insists on NCCL.
        check(model, hook)


def _broadcast_buffers(broadcast: Function, group: Any, *args: Any, **kwargs: Any) -> Any:
    with calls.entering(groups.channel_of(group), "DDP's forward (broadcast of buffers)"):
        return broadcast(group, *args, **kwargs)


def _enter_join(enter: Function, join: Any) -> Any:
    """Within `join()`, ranks differ on purpose: one that is out of data shadows the others' collectives."""
    if join._enable:
        calls.record(groups.channel_of(join._process_group), "join")
        calls.mute()
    return enter(join)


def _exit_join(leave: Function, join: Any, *error: Any) -> Any:
    try:
        return leave(join, *error)
    finally:
        if join._enable:
            calls.unmute()
