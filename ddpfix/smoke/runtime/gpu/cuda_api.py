"""Answer what scripts ask of `torch.cuda` and `torch.accelerator`."""

from __future__ import annotations

import sys
from collections import defaultdict
from contextlib import contextmanager
from functools import partial
from typing import Any, Iterator, NoReturn

import torch

from ..emulation_errors import Unsupported
from ..locations import in_user_code, outside_torch
from ..patching import override, wrap
from . import devices, streams

NAME = "ddpfix rehearsal GPU"
MEMORY = 80 << 30
USED_MEMORY = 1 << 30
"""Not zero, as scripts divide by it."""

_ACTIONS = (
    *("init", "synchronize", "empty_cache", "empty_host_cache", "ipc_collect", "set_stream", "set_sync_debug_mode"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "reset_max_memory_cached"),
    *("reset_accumulated_memory_stats", "set_per_process_memory_fraction", "_set_allocator_settings"),
    *("_record_memory_history", "_dump_snapshot", "_lazy_init", "_sleep"),
)
_MEMORY_FIGURES = ("memory_allocated", "memory_reserved", "memory_cached")


class DeviceProperties(streams.Stub):
    name, total_memory, major, minor = NAME, MEMORY, 8, 0
    multi_processor_count, max_threads_per_multi_processor, warp_size, L2_cache_size = 108, 2048, 32, 40 << 20
    is_integrated = is_multi_gpu_board = 0

    def __init__(self, device: Any = None) -> None:
        self.uuid = f"GPU-rehearsal-{devices.index_of(device)}"

    def __repr__(self) -> str:
        return f"_CudaDeviceProperties(name={NAME!r}, major=8, minor=0, total_memory={MEMORY >> 20}MB)"


class _Runtime(streams.Stub):
    """What `torch.cuda.cudart()` returns."""

    cudaProfilerStart = cudaProfilerStop = staticmethod(lambda: 0)


def install() -> None:
    answers = {**_hardware(), **_memory(), **_random(), **_streams(), **dict.fromkeys(_ACTIONS, _returning(None))}
    for name in ("CUDAGraph", "graph", "graph_pool_handle", "make_graphed_callables"):
        answers[name] = type(name, (), {"__new__": partial(_refuse, f"CUDA graphs (torch.cuda.{name})")})
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.cuda.streams):
        override(module, outside_torch, answers)
    if hasattr(torch, "accelerator"):
        for module in (torch.accelerator, getattr(torch.accelerator, "memory", torch.accelerator)):
            override(module, outside_torch, {**answers, **_accelerator()})
    markers = dict.fromkeys(("range_push", "range_pop", "range_start", "range_end", "mark"), _returning(0))
    override(torch.cuda.nvtx, outside_torch, {**markers, "range": _no_op_context})
    profiler = {"start": _returning(None), "stop": _returning(None), "profile": _no_op_context}
    override(torch.cuda.profiler, outside_torch, profiler)
    override(torch.autograd.profiler, outside_torch, {"emit_nvtx": _no_op_context})
    override(torch.cuda.nccl, outside_torch, {"version": _returning((2, 21, 5))})
    override(torch.backends.mps, outside_torch, {"is_available": _returning(False)})
    override(torch, outside_torch, {"get_device_module": _device_module})
    # Libraries read these to pick a binary to load, so only the user's code is misled.
    override(torch, in_user_code, {"Stream": streams.Stream, "Event": streams.Event})
    override(torch.version, in_user_code, {"cuda": torch.version.cuda or "12.4"})
    override(torch.backends.cuda, in_user_code, {"is_built": _returning(True)})
    torch.backends.cudnn.version, torch.backends.cudnn.is_available = _returning(90100), _has_cudnn
    # A script may allow only CUDA's fused kernels of attention. The CPU then needs the plain one.
    wrap(torch._C, "_set_sdp_use_math", lambda use_math, enabled: use_math(True))


def _returning(value: object) -> Any:
    return lambda *args, **kwargs: value


def _has_cudnn() -> bool:
    return outside_torch(sys._getframe(1))


def _refuse(feature: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise Unsupported(feature)


@contextmanager
def _no_op_context(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _device_module(device: Any = None) -> Any:
    return getattr(torch, "cuda" if device is None or devices.is_gpu(device) else torch.device(device).type)


def _hardware() -> dict[str, Any]:
    return {
        "is_available": lambda: devices.count() > 0,
        "is_initialized": devices.in_use,
        "device_count": devices.count,
        "current_device": devices.current,
        "set_device": devices.select,
        "device": devices.Selected,
        "device_of": lambda obj: devices.Selected(None),
        "get_device_name": lambda device=None: DeviceProperties(device).name,
        "get_device_properties": DeviceProperties,
        "get_device_capability": _returning((DeviceProperties.major, DeviceProperties.minor)),
        "get_arch_list": _returning(["sm_80"]),
        "cudart": _Runtime,
        **dict.fromkeys(("is_bf16_supported", "is_tf32_supported", "can_device_access_peer"), _returning(True)),
        **dict.fromkeys(("utilization", "memory_usage", "temperature", "power_draw", "clock_rate"), _returning(0)),
    }


def _accelerator() -> dict[str, Any]:
    return {
        "current_accelerator": lambda check_available=False: (
            torch.device("cuda") if devices.count() or not check_available else None
        ),
        "device_index": devices.Selected,
        **dict.fromkeys(("current_device_index", "current_device_idx"), devices.current),
        **dict.fromkeys(("set_device_index", "set_device_idx"), devices.select),
    }


def _memory() -> dict[str, Any]:
    figures = [*_MEMORY_FIGURES, *(f"max_{name}" for name in _MEMORY_FIGURES), "device_memory_used"]
    return {
        **dict.fromkeys(figures, _returning(USED_MEMORY)),
        **dict.fromkeys(("mem_get_info", "get_memory_info"), _returning((MEMORY - USED_MEMORY, MEMORY))),
        **dict.fromkeys(("memory_summary", "list_gpu_processes"), _returning(f"{NAME}: memory is not measured")),
        "memory_stats": lambda *args, **kwargs: defaultdict(int),
        "memory_snapshot": lambda *args, **kwargs: [],
        "get_per_process_memory_fraction": _returning(1.0),
    }


def _random() -> dict[str, Any]:
    """The GPUs' generator only holds a seed and a state. All numbers come from the CPU's, which it leaves alone."""
    generator = torch.Generator()

    def manual_seed(seed: int) -> None:
        generator.manual_seed(int(seed))

    # torch itself calls these, in `manual_seed` and `fork_rng`.
    wrap(torch.cuda, "manual_seed_all", lambda _, seed: manual_seed(seed))
    wrap(torch.cuda, "get_rng_state", lambda _, device="cuda": generator.get_state())
    wrap(torch.cuda, "set_rng_state", _returning(None))
    return {
        **dict.fromkeys(("manual_seed", "manual_seed_all"), manual_seed),
        **dict.fromkeys(("seed", "seed_all", "set_rng_state", "set_rng_state_all"), _returning(None)),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device="cuda": generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state() for _ in range(devices.count())],
        "default_generators": (generator,) * devices.count(),
    }


def _streams() -> dict[str, Any]:
    return {
        "Stream": streams.Stream,
        "Event": streams.Event,
        **dict.fromkeys(("current_stream", "default_stream"), streams.default_stream),
        **dict.fromkeys(("stream", "StreamContext"), streams.on_stream),
        "is_current_stream_capturing": _returning(False),
    }
