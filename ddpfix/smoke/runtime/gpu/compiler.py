"""`torch.compile` keeps its wrapper, whose keys and attributes matter, but compiles nothing."""

from __future__ import annotations

from typing import Any

import torch

from ..patching import Function, when_imported, wrap


def install() -> None:
    wrap(torch, "compile", _compile)
    when_imported("torch._dynamo.config", lambda config: setattr(config, "disable", True))


def _compile(compile_model: Function, model: Any = None, **options: Any) -> Any:
    return compile_model(model, backend="eager", disable=options.get("disable", False))
