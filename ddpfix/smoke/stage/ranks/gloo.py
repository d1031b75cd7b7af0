"""Collectives that NCCL has and gloo lacks in some versions, built from those that it always has."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from ..patching import Function, modules_under, wrap_everywhere


class _Done:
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
        **dict.fromkeys(("all_gather_single", "all_gather_into_tensor", "_all_gather_base"), _all_gather_into_tensor),
        **dict.fromkeys(("reduce_scatter_single", "reduce_scatter_tensor"), _reduce_scatter_tensor),
    }
    wrap_everywhere(dist.distributed_c10d, replacements, modules_under("torch.distributed"))


def _averaged(tensor: Any, work: Any, group: Any) -> _Done | None:
    if work is not None:
        work.wait()
    tensor.detach().copy_(tensor.detach() / dist.get_world_size(group))
    return None if work is None else _Done(tensor)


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


def _all_gather_into_tensor(
    _: Function, output_tensor: Any, input_tensor: Any, group: Any = None, async_op: bool = False
) -> _Done | None:
    own = input_tensor.detach().reshape(-1)
    parts = [torch.empty_like(own) for _ in range(dist.get_world_size(group))]
    dist.all_gather(parts, own, group)
    output_tensor.detach().copy_(torch.stack(parts).view(output_tensor.shape))
    return _Done(output_tensor) if async_op else None


def _reduce_scatter_tensor(
    _: Function, output: Any, input: Any, op: Any = dist.ReduceOp.SUM, group: Any = None, async_op: bool = False
) -> _Done | None:
    total = input.detach().clone(memory_format=torch.contiguous_format)
    dist.all_reduce(total, op, group)
    output.detach().copy_(total.view(dist.get_world_size(group), *output.shape)[dist.get_rank(group)])
    return _Done(output) if async_op else None
