"""Record optimizer steps, whether they can move a weight, and what the schedulers do."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import torch

from .. import calls, journal, locations
from ..patching import Function, wrap
from . import weights


class _Stepping(threading.local):
    active = False


_stepping = _Stepping()
_backward_has_run = _has_trained = False
replaced_by_sharding: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""By id, the parameters that models had before FSDP gave them new ones."""
sharded_models: weakref.WeakKeyDictionary[Any, calls.Channel] = weakref.WeakKeyDictionary()


def install() -> None:
    # Each optimizer's class has its `step` wrapped by one of these, depending on the version.
    for name in ("_patch_step_function", "_hook_for_profile"):
        wrap(torch.optim.Optimizer, name, _follow_steps)
    wrap(torch.Tensor, "backward", _backward)
    for scheduler in torch.optim.lr_scheduler.__dict__.values():
        if isinstance(scheduler, type) and "step" in scheduler.__dict__ and scheduler is not torch.optim.Optimizer:
            wrap(scheduler, "step", _scheduler_step)


def _backward(backward: Function, *args: Any, **kwargs: Any) -> Any:
    global _backward_has_run
    _backward_has_run = True
    return backward(*args, **kwargs)


def _follow_steps(patch: Function, optimizer: Any) -> None:
    patch(optimizer)
    kind = type(optimizer)
    if not getattr(kind.step, "_ddpfix_follows", False):
        wrap(kind, "step", _step)
        kind.step._ddpfix_follows = True


def _step(step: Function, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
    """An optimizer inside another, as in ZeRO, may leave the ranks unequal until the outer one is done."""
    if _stepping.active:
        return step(optimizer, *args, **kwargs)
    held = _parameters(optimizer)
    had_gradients = _has_trained or any(map(_has_gradient, held))
    before = None if had_gradients else list(map(weights.checksum, held))
    _stepping.active = True
    try:
        result = step(optimizer, *args, **kwargs)
    finally:
        _stepping.active = False
    # A closure makes its gradients within the step.
    _note_step(held, had_gradients or any(map(_has_gradient, held)) or before != list(map(weights.checksum, held)))
    if weights.watched and not calls.is_muted():
        rates = {id(each): _number(group.get("lr")) for group in optimizer.param_groups for each in group["params"]}
        for model in list(weights.watched):
            model.on_step(rates)
    return result


def _note_step(held: list[Any], is_effective: bool) -> None:
    global _has_trained
    stale = sum(id(each) in replaced_by_sharding and each.requires_grad and each.grad is None for each in held)
    if stale or (not _has_trained and (is_effective or _backward_has_run)):
        journal.write("step", is_effective=is_effective, stale=stale, held=len(held), location=locations.here())
    _has_trained = _has_trained or is_effective


def _parameters(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


def _has_gradient(parameter: Any) -> bool:
    gradient = parameter.grad
    if type(gradient) is not torch.Tensor or gradient.layout != torch.strided:
        return gradient is not None  # Looking into a DTensor would be a collective.
    return bool(gradient.ne(0).any())


def _scheduler_step(step: Function, scheduler: Any, *args: Any, **kwargs: Any) -> Any:
    is_initial = getattr(scheduler, "_step_count", None) == 0  # Its constructor makes this step.
    result = step(scheduler, *args, **kwargs)
    optimizer = getattr(scheduler, "optimizer", None)
    if optimizer and not is_initial and not calls.is_muted() and (shared := _shared_parameter(optimizer)):
        journal.write(
            "scheduler",
            channel=shared[0],
            optimizer=shared[1],
            given=[_number(value) for value in (*args, *kwargs.values()) if value is not None],
            rates=[_number(group.get("lr")) for group in optimizer.param_groups],
            location=locations.here(),
        )
    return result


def _shared_parameter(optimizer: Any) -> tuple[calls.Channel, str] | None:
    """The ranks that train this optimizer's model together, and a name for the optimizer that they agree on."""
    held = set(map(id, _parameters(optimizer)))
    models = [(model.channel, model.number, model.parameters()) for model in weights.watched]
    models += [(channel, 0, dict(model.named_parameters())) for model, channel in sharded_models.items()]
    shared = [
        (channel, f"{number}:{name}")
        for channel, number, parameters in models
        for name, parameter in parameters.items()
        if channel and id(parameter) in held
    ]
    return min(shared, default=None)


def _number(value: Any) -> float | None:
    if isinstance(value, torch.Tensor):
        return float(value.detach()) if type(value) is torch.Tensor and value.numel() == 1 else None
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
