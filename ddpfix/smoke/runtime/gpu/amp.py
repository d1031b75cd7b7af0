"""Mixed precision.

Half precision is very slow on most CPUs, so CUDA's autocast leaves the work in float32. Only once the script has made
half-precision tensors itself, which autocast must reconcile with the rest, does the CPU's autocast stand in.
"""

from __future__ import annotations

import inspect
import threading
from typing import Any

import torch

from .. import emulation_errors
from ..patching import Function, wrap


class _Regions(threading.local):
    """The autocast regions that this thread is in, innermost last, each with the CPU's region that stands in for it."""

    def __init__(self) -> None:
        self.open: list[tuple[Any, list[Any]]] = []


_regions = _Regions()
_halves_exist = False


def install() -> None:
    for name in ("half", "bfloat16"):
        wrap(torch.Tensor, name, _convert)
    wrap(torch.autocast, "__init__", _create_region)
    wrap(torch.autocast, "__enter__", _enter)
    wrap(torch.autocast, "__exit__", _exit)
    if hasattr(torch.amp, "GradScaler"):  # From torch 2.3 on, it can scale on the CPU. Before, it turns itself off.
        wrap(torch.amp.GradScaler, "__init__", _create_scaler)


def notice(dtype: Any) -> None:
    global _halves_exist
    if not _halves_exist and dtype in (torch.float16, torch.bfloat16):
        _halves_exist = True
        for region, cpu_regions in _regions.open:
            _enter_cpu_region(region, cpu_regions)


def _convert(convert: Function, *args: Any, **kwargs: Any) -> Any:
    converted = convert(*args, **kwargs)
    notice(converted.dtype)
    return converted


def _create_region(init: Function, region: Any, *args: Any, **kwargs: Any) -> None:
    call = inspect.signature(init).bind(region, *args, **kwargs)
    if call.arguments["device_type"] != "cuda":
        init(region, *args, **kwargs)
        return
    enabled, dtype = call.arguments.get("enabled", True), call.arguments.get("dtype")
    init(region, "cuda", enabled=False)  # Else it would warn that there is no CUDA.
    region._enabled, region.fast_dtype = enabled, dtype or region.fast_dtype


def _enter(enter: Function, region: Any) -> Any:
    if region.device == "cuda":
        _regions.open.append((region, []))
        if _halves_exist:
            _enter_cpu_region(*_regions.open[-1])
        elif region._enabled:
            emulation_errors.autocast_was_skipped = True
    return enter(region)


def _enter_cpu_region(region: Any, cpu_regions: list[Any]) -> None:
    cpu_region: Any = torch.autocast(
        "cpu", dtype=region.fast_dtype if region._enabled else None, enabled=region._enabled
    )
    if cpu_region._enabled == region._enabled:  # Older versions have no float16 for the CPU.
        cpu_region.__enter__()
        cpu_regions.append(cpu_region)


def _exit(leave: Function, region: Any, *error: Any) -> Any:
    if region.device == "cuda" and _regions.open:
        for cpu_region in _regions.open.pop()[1]:
            cpu_region.__exit__(*error)
    return leave(region, *error)


def _create_scaler(init: Function, scaler: Any, device: Any = "cuda", *args: Any, **kwargs: Any) -> None:
    init(scaler, "cpu" if str(device).startswith("cuda") else device, *args, **kwargs)
