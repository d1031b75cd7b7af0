"""`model.cuda()` makes DataParallel run that model on replicas, as it would on GPUs. Everything stays on the CPU."""

from __future__ import annotations

import sys

import torch
from torch.nn.parallel import replicate


def install() -> None:
    torch.nn.Module.cuda = _cuda


def _cuda(model):
    if torch.cuda.device_count() > 1:
        torch.nn.DataParallel.forward = _forward
        sys.modules[replicate.__module__]._broadcast_coalesced_reshape = _copies
    return model


def _copies(tensors, devices, detach=False):
    return [[tensor.clone() for tensor in tensors] for _ in devices]


def _forward(wrapper, *inputs):
    shares = zip(*(tensor.chunk(2) for tensor in inputs), strict=True)
    return _gather([replica(*share) for replica, share in zip(replicate(wrapper.module, [0, 1]), shares, strict=True)])


def _gather(results):
    if isinstance(results[0], dict):
        return {key: _gather([result[key] for result in results]) for key in results[0]}
    if isinstance(results[0], tuple):
        return tuple(map(_gather, zip(*results, strict=True)))
    return torch.cat([torch.atleast_1d(result) for result in results])
