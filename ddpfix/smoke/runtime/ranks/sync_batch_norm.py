"""SyncBatchNorm for the CPU. It shares its statistics as the real one does, so a rank that runs it alone hangs."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from .. import calls
from ..patching import Function, wrap
from . import groups


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Any, group: Any) -> Any:
        ctx.group = group
        return _sum(tensor, group, "SyncBatchNorm's forward")

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        return _sum(gradient, ctx.group, "SyncBatchNorm's backward"), None


def _sum(tensor: Any, group: Any, name: str) -> Any:
    total = tensor.clone(memory_format=torch.contiguous_format)
    with calls.entering(groups.channel_of(group), name):
        dist.all_reduce(total, group=group)
    return total


def install() -> None:
    wrap(torch.nn.SyncBatchNorm, "forward", _forward)
    # Older versions refuse a SyncBatchNorm in a model that is on the CPU.
    wrap(torch.nn.parallel.DistributedDataParallel, "_passing_sync_batchnorm_handle", lambda *args: None)


def _forward(_: Function, norm: Any, input: Any) -> Any:
    if not (norm.training and dist.is_initialized() and dist.get_world_size(norm.process_group) > 1):
        return torch.nn.modules.batchnorm._BatchNorm.forward(norm, input)
    norm._check_input_dim(input)
    values = input.transpose(0, 1).flatten(1).double()
    local = torch.stack([values.sum(1), values.square().sum(1), values.new_full((len(values),), values.shape[1])])
    total, squares, count = _SumOverRanks.apply(local, norm.process_group)  # type: ignore[no-untyped-call]
    mean = total / count
    variance = (squares / count - mean.square()).clamp(min=0)
    if norm.track_running_stats:
        _track(norm, mean.detach(), (variance * count / (count - 1)).detach())

    per_channel = (1, -1, *[1] * (input.dim() - 2))
    scale = (variance + norm.eps).rsqrt() * (1 if norm.weight is None else norm.weight)
    shift = (0 if norm.bias is None else norm.bias) - mean * scale
    return input * scale.to(input.dtype).view(per_channel) + shift.to(input.dtype).view(per_channel)


def _track(norm: Any, mean: Any, variance: Any) -> None:
    norm.num_batches_tracked.add_(1)
    weight = 1 / norm.num_batches_tracked.item() if norm.momentum is None else norm.momentum
    for running, batch in ((norm.running_mean, mean), (norm.running_var, variance)):
        running.mul_(1 - weight).add_(batch.to(running.dtype), alpha=weight)
