"""The command line and the environment that start a launch."""

from __future__ import annotations

import os
import socket

from ddpfix.findings import Launch
from ddpfix.smoke.runtime import settings, trackers

# Left over from a launcher or a cluster's job, these would make `single` take itself for a rank.
_INHERITED = ("RANK", "LOCAL_RANK", "GROUP_RANK", "NODE_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "PYTHON_EXEC")
_INHERITED_PREFIXES = ("MASTER_", "TORCHELASTIC_", "PET_", "SLURM_", "OMPI_", "PMI_", "MV2_")


def command(python: str, launch: Launch, ranks: int) -> list[str]:
    """The script and its arguments travel in the settings, where the launcher cannot mistake them for its own."""
    enter = os.path.join(settings.BOOT, "ddpfix_enter.py")
    if launch != "ddp":
        return [python, enter]
    options = {
        "nnodes": 1,
        "nproc_per_node": ranks,
        "master_addr": settings.LOOPBACK,
        "master_port": _free_port(),
        "monitor_interval": 0.1,
    }
    return [python, "-m", "torch.distributed.run", *(f"--{name}={value}" for name, value in options.items()), enter]


def environment(launch: settings.Settings) -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if name not in _INHERITED and not name.startswith(_INHERITED_PREFIXES)
    }
    kept.pop("ACCELERATE_DEBUG_MODE", None)  # It checks which device each tensor is on.
    return {
        "OMP_WAIT_POLICY": "PASSIVE",  # On shared cores, threads that spin while they wait starve those that work.
        **kept,
        **trackers.offline_variables(launch.temporary),
        settings.VARIABLE: launch.encode(),
        "PYTHONPATH": os.pathsep.join(filter(None, [settings.BOOT, os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "PYTHONSAFEPATH": "",
        "TMPDIR": launch.temporary,
        "CUDA_VISIBLE_DEVICES": settings.NO_REAL_GPUS,
        "MPLBACKEND": "Agg",  # Or a plot's window would wait for a click.
        "HF_HUB_DISABLE_XET": "1",  # It downloads in native code, past the copy-on-write view.
    }


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind((settings.LOOPBACK, 0))
        return int(probe.getsockname()[1])
