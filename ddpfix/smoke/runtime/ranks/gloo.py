"""Collectives that NCCL has and gloo lacks in some versions, built from those that it always has."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ..patching import Function, modules_under, wrap_everywhere


class _CompletedWork:
    """The handle of an `async_op` that has been done at once."""

    def __init__(self, result: Any) -> None:
        self._result = result

    def wait(self, timeout: Any = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def get_future(self) -> Any:
        future: Any = torch.futures.Future()
        future.set_result([self._result])
        return future


def install() -> None:
    replacements: dict[str, Function] = {
        "all_reduce": _all_reduce,
        "reduce": _reduce,
        "all_gather": _all_gather,
        "all_to_all": _all_to_all,
        **dict.fromkeys(("all_gather_single", "all_gather_into_tensor", "_all_gather_base"), _all_gather_into_tensor),
        **dict.fromkeys(("reduce_scatter_single", "reduce_scatter_tensor"), _reduce_scatter_tensor),
    }
    wrap_everywhere(dist.distributed_c10d, replacements, modules_under("torch.distributed"))


def _averaged(tensor: Any, work: Any, group: Any) -> _CompletedWork | None:
    if work is not None:
        work.wait()
    tensor.detach().copy_(tensor.detach() / dist.get_world_size(group))
    return None if work is None else _CompletedWork(tensor)


def _all_reduce(
    reduce: Function, tensor: Any, op: Any = dist.ReduceOp.SUM, group: Any = None, *args: Any, **kw: Any
) -> Any:
    if op == dist.ReduceOp.AVG:
        return _averaged(tensor, reduce(tensor, dist.ReduceOp.SUM, group, *args, **kw), group)
    return reduce(tensor, op, group, *args, **kw)


def _reduce(
    reduce: Function,
    tensor: Any,
    dst: Any = None,
    op: Any = dist.ReduceOp.SUM,
    group: Any = None,
    *args: Any,
    **kw: Any,
) -> Any:
    if op == dist.ReduceOp.AVG:
        return _averaged(tensor, reduce(tensor, dst, dist.ReduceOp.SUM, group, *args, **kw), group)
    return reduce(tensor, dst, op, group, *args, **kw)


def _all_gather(gather: Function, tensor_list: Any, tensor: Any, group: Any = None, async_op: bool = False) -> Any:
    """NCCL minds neither the shapes, nor parts of different sizes."""
    rank = dist.get_rank(group)
    if rank < 0 or len(tensor_list) != dist.get_world_size(group) or tensor_list[rank].numel() != tensor.numel():
        return gather(tensor_list, tensor, group, async_op)  # For torch's own error or warning.
    own = tensor.detach().new_zeros(max(part.numel() for part in tensor_list))
    own[: tensor.numel()] = tensor.detach().reshape(-1)
    padded = [part.new_empty(len(own)) for part in tensor_list]
    gather(padded, own, group)
    _fill(tensor_list, padded)
    return _CompletedWork(tensor_list) if async_op else None


def _all_to_all(
    _: Function, output_tensor_list: Any, input_tensor_list: Any, group: Any = None, async_op: bool = False
) -> _CompletedWork | None:
    sizes_in, sizes_out = ([part.numel() for part in parts] for parts in (input_tensor_list, output_tensor_list))
    sent = torch.cat([part.detach().reshape(-1) for part in input_tensor_list])
    received = sent.new_empty(sum(sizes_out))
    dist.all_to_all_single(received, sent, sizes_out, sizes_in, group)
    _fill(output_tensor_list, torch.split(received, sizes_out))
    return _CompletedWork(output_tensor_list) if async_op else None


def _fill(targets: Any, flat_sources: Any) -> None:
    for target, source in zip(targets, flat_sources):
        target.data.copy_(source[: target.numel()].view(target.shape))


def _all_gather_into_tensor(
    _: Function, output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False
) -> _CompletedWork | None:
    own = input_tensor.detach().reshape(-1)
    parts = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own, group)
    output_tensor.detach().copy_(torch.stack(parts).view(output_tensor.shape))
    return _CompletedWork(output_tensor) if async_op else None


def _reduce_scatter_tensor(
    _: Function, output: Any, input: Any, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> _CompletedWork | None:
    total = input.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, op, group)
    output.detach().copy_(total.view(dist.get_world_size(group), *output.shape)[dist.get_rank(group)])
    return _CompletedWork(output) if async_op else None
