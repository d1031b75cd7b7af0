"""Keep a rehearsal out of the user's experiment tracker."""

from __future__ import annotations

from typing import Any

from . import settings
from .patching import Function, when_imported, wrap


def offline_variables(folder: str) -> dict[str, str]:
    """The environment that sets the trackers offline, with their records in `folder`."""
    return {
        "WANDB_MODE": "offline",
        "WANDB_ERROR_REPORTING": "false",
        **dict.fromkeys(("WANDB_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR", "COMET_OFFLINE_DIRECTORY"), folder),
        "COMET_MODE": "offline",
        "COMET_START_ONLINE": "0",
        "NEPTUNE_MODE": "offline",
        "CLEARML_OFFLINE_MODE": "1",
        "SWANLAB_MODE": "offline",
        "MLFLOW_TRACKING_URI": f"file://{folder}/mlruns",
    }


def install() -> None:
    when_imported("wandb", _hold_wandb_offline)


def _hold_wandb_offline(wandb: Any) -> None:
    wrap(wandb, "init", _init_offline)
    wrap(wandb, "login", lambda login, *args, **kwargs: True)


def _init_offline(init: Function, *args: Any, **options: Any) -> Any:
    """Arguments outrank the environment. And wandb's native service cannot see the script's own folders."""
    if options.get("mode") != "disabled":
        options["mode"] = "offline"
    if len(args) < 2:
        options["dir"] = settings.current().temporary
    return init(*args, **options)
