"""Turn every request for a GPU into one for the CPU.

The functions themselves are replaced. A TorchFunctionMode would be less work, but it is not active in other threads,
in backward hooks or while a checkpoint is recomputed.
"""

from __future__ import annotations

import importlib
from contextlib import suppress
from typing import Any

import torch

from ..locations import in_user_code, outside_torch
from ..patching import Function, override, proxy_class, wrap
from . import amp, device_queries, devices, pinning

_FILLS = ("empty", "full", "ones", "rand", "randint", "randn", "zeros")
_FACTORIES = (
    *_FILLS,
    *(f"{fill}_like" for fill in _FILLS),
    *("tensor", "as_tensor", "asarray", "scalar_tensor", "empty_strided", "empty_permuted", "from_file"),
    *("arange", "range", "linspace", "logspace", "eye", "randperm", "normal", "tril_indices", "triu_indices"),
    *(f"{shape}_window" for shape in ("bartlett", "blackman", "hamming", "hann", "kaiser")),
    *(f"sparse_{layout}_tensor" for layout in ("coo", "csr", "csc", "bsr", "bsc", "compressed")),
)
_METHODS = ("new", "new_empty", "new_empty_strided", "new_full", "new_ones", "new_tensor", "new_zeros")


def install() -> None:
    with suppress(ImportError):
        # `with torch.device("meta")` knows the factories by identity: it must see the real ones first.
        importlib.import_module("torch.utils._device")._device_constructors()
        wrap(torch.utils._device.DeviceContext, "__init__", _set_default_device)
    for module, names in ((torch, _FACTORIES), (torch.fft, ("fftfreq", "rfftfreq"))):
        for name in names:
            _wrap_factory(module, name)
    for name in _METHODS:
        wrap(torch.Tensor, name, _make)
    wrap(torch._C._nn, "_parse_to", _parse_to)
    wrap(torch.serialization, "default_restore_location", _restore_on_cpu)
    wrap(torch.jit, "load", _load_script)
    override(torch, outside_torch, {"Generator": proxy_class(torch.Generator, _new_generator)})
    if not _takes_a_bare_index():
        override(torch, in_user_code, {"device": proxy_class(torch.device, _new_device)})


def _wrap_factory(module: Any, name: str) -> None:
    script_builtins: Any = torch.jit._builtins
    operator = script_builtins._find_builtin(getattr(module, name, None))
    wrap(module, name, _make)
    if operator:  # TorchScript knows its functions by identity too.
        script_builtins._register_builtin(getattr(module, name), operator)


def _make(make: Function, /, *args: Any, **options: Any) -> Any:
    pinning.notice(options.pop("pin_memory", None))
    amp.notice(options.get("dtype"))
    device = options.get("device")
    if device is not None:
        options["device"] = devices.real(device)
    made = make(*args, **options)
    inherits_device = bool(args) and isinstance(args[0], torch.Tensor)
    if not inherits_device and not (devices.may_default_to_gpu if device is None else devices.is_gpu(device)):
        follows_argument = any(isinstance(each, torch.Tensor) for each in (*args, *options.values()))
        device_queries.made_on_host(made, is_certain=not follows_argument and not isinstance(device, torch.device))
    return made


def _set_default_device(init: Function, mode: Any, device: Any) -> None:
    devices.may_default_to_gpu |= devices.is_gpu(device)
    init(mode, devices.real(device))


def _parse_to(parse: Function, *args: Any, **options: Any) -> Any:
    """`Module.to` reads its arguments with this."""
    if args:
        args = (devices.real(args[0]), *args[1:])
    return _make(parse, *args, **options)


def _restore_on_cpu(restore: Function, storage: Any, location: str) -> Any:
    """Serves `map_location`, and checkpoints that were saved on real GPUs."""
    return restore(storage, str(devices.real(location)))


def _load_script(load: Function, f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
    return load(f, devices.real(map_location or "cpu"), *args, **kwargs)


def _new_generator(device: Any = "cpu") -> Any:
    return torch._C.Generator(devices.real(device))


def _takes_a_bare_index() -> bool:
    try:
        return torch.device(0).type == "cuda"
    except RuntimeError:
        return False


def _new_device(*args: Any, **kwargs: Any) -> torch.device:
    if len(args) == 1 and isinstance(args[0], int):
        return torch.device("cuda", args[0])
    return torch.device(*args, **kwargs)
