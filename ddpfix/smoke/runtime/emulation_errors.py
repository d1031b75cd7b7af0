"""Recognise the errors that come of the rehearsal, and that a machine with GPUs would not have raised."""

from __future__ import annotations

import os
import re
import traceback
from types import FrameType

from . import layers, locations, settings, syntax

_GPU_PACKAGES = {
    *("amp_C", "apex", "bitsandbytes", "causal_conv1d", "cudf", "cupy", "deepspeed", "flash_attn", "mamba_ssm"),
    *("nvidia", "pycuda", "pynvml", "tensorrt", "transformer_engine", "triton", "xformers"),
}
_NO_CUDA = (
    r"not compiled with CUDA|not linked with support for cuda|Found no NVIDIA driver|No CUDA GPUs are available"
    r"|CUDA driver version is insufficient|no CUDA-capable device|dummy base class|without ATen_cuda|CUDA_HOME"
    r"|from the '\w*CUDA' backend|'torch\._C[\w.]*' has no attribute '_(cuda|nccl)|Cannot access accelerator device"
    r"|lib(cuda|cudart|cublas|cudnn|nccl|nvidia-ml)\.so|NVML|0 active drivers|ProcessGroupNCCL"
    r"|No such file or directory: '(nvidia-smi|nvcc)'|Command .*(nvidia-smi|nvcc).* returned non-zero"
)
_NO_CPU_KERNEL = (
    r"not implemented for '(Half|BFloat16|Float8\w*)'|from the 'CPU' backend|must be (a )?CUDA tensors?"
    r"|[Nn]ot (implemented|supported) (on|for) (the )?CPU|must be on supported devices|No available kernel"
    r"|`fused=True` requires|[Ee]xpected (a )?(cuda|CUDA) (device|tensor)|\.is_cuda\(\)|No viable backend"
)
_NOT_IN_GLOO = r"(?i)gloo.{0,40}(does not support|unsupported)|Cannot use ReduceOp\.\w+ with Gloo|Invalid scalar type"
_REFUSED = r"Permission denied(?! \(publickey|: ')"
_ASKS_FOR_DEVICE = r"\.is_cuda\b|\w\.get_device\(|(?<!torch)(?<!args)(?<!self)\.device\b|\.(is_pinned|type)\(\)"
_ASKS_FOR_HALF = r"\.dtype\b.*\b(b?float16|half)\b"

autocast_was_skipped = False


class Unsupported(NotImplementedError):
    """Raised with the name of something that the rehearsal lacks."""


def missing_feature(error: BaseException) -> str | None:
    """Name what the rehearsal lacks, if that is what the error comes of."""
    text = str(error)
    frames = list(traceback.walk_tb(error.__traceback__))
    if isinstance(error, Unsupported):
        return text
    if forwarded := re.search(r"emulation_errors\.Unsupported: (.*)", text):  # From a DataLoader's worker.
        return forwarded[1]
    if isinstance(error, ImportError) and (package := (error.name or "").partition(".")[0]) in _GPU_PACKAGES:
        return f"{package}, a package for GPUs"
    for pattern, kind in ((_NO_CUDA, "real CUDA"), (_NO_CPU_KERNEL, "a CUDA kernel"), (_NOT_IN_GLOO, "NCCL")):
        if re.search(pattern, text):
            called = _library_call([frame for frame, _ in frames])
            return f"{kind}{f' for {called}' if called else ''} ({text.strip().splitlines()[0][:200]})"
    if frames and isinstance(error, (AssertionError, RuntimeError, ValueError)):
        frame, line = frames[-1]
        test = syntax.deciding_source(frame.f_code.co_filename, line)
        if re.search(_ASKS_FOR_DEVICE, test):
            return f"to know which device a tensor is on (`{' '.join(test.split())}`)"
        if autocast_was_skipped and re.search(_ASKS_FOR_HALF, test):
            return f"autocast to compute in half precision (`{' '.join(test.split())}`)"
    if settings.current().is_sandboxed and (refusal := _refused_write(error)):
        return f"native code or another program to change the real files ({refusal})"
    if isinstance(error, EOFError) and text == "EOF when reading a line":
        return "a person to answer `input()`"
    if path := _file_out_of_reach(text):
        return f"native code or another program to see {path}, which the rehearsal holds apart from the real files"
    return missing_feature(error.__cause__) if error.__cause__ else None


def _library_call(frames: list[FrameType]) -> str | None:
    """The library function that the user's last line called."""
    called = None
    for frame in reversed(frames):
        if locations.in_user_code(frame):
            break
        if not locations.is_runtime(frame.f_code.co_filename) and not frame.f_code.co_filename.startswith("<"):
            called = frame
    if called is None:
        return None
    name = called.f_code.co_name
    owner = called.f_locals.get("cls") or type(called.f_locals.get("self"))
    if name.startswith("_") and isinstance(owner, type) and owner is not type(None):
        return f"{owner.__module__}.{owner.__name__}"
    return f"{called.f_globals.get('__name__')}.{name}"


def _refused_write(error: BaseException) -> str | None:
    """Python's own writes never meet the sandbox, so a refusal in its words, with the path last, is a real one."""
    said = [str(error), getattr(error, "stderr", None), getattr(error, "output", None)]
    lines = "\n".join(os.fsdecode(each) for each in said if isinstance(each, (str, bytes))).splitlines()
    return next((line.strip()[:200] for line in lines if re.search(_REFUSED, line)), None)


def _file_out_of_reach(text: str) -> str | None:
    """A path that the error calls missing, though the script has made it or its folder. Python itself would see it."""
    if text.startswith("[Errno 2] No such file or directory: '"):
        return None
    if not re.search(r"(?i)no such file|(unable to|cannot|could not|failed to) (open|create)|non-zero exit", text):
        return None
    paths = re.findall(r"[\w./~+=-]*[/.][\w./~+=-]+", text)
    return next(
        (path for path in paths if not path.startswith(layers.SCRATCH) and layers.exists_only_in_overlay(path)), None
    )
