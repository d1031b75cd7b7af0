"""FSDP's wrapper drives CUDA's streams and allocator itself, which the rehearsal does not follow."""

from __future__ import annotations

from typing import Any, NoReturn

from ..emulation_errors import Unsupported
from ..patching import when_imported, wrap


def install() -> None:
    when_imported("torch.distributed.fsdp", lambda fsdp: wrap(fsdp.FullyShardedDataParallel, "__init__", _refuse))


def _refuse(*args: Any, **kwargs: Any) -> NoReturn:
    raise Unsupported("real CUDA for FullyShardedDataParallel")
