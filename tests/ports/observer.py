"""Runs `port.py` as one rank, makes one of the last rank's losses NaN, and prints what the training did."""

import json
import os
import runpy
import sys
import time
from pathlib import Path

import torch
import torch.nn.functional as F
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import TensorDataset

RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
TRAINING_ROWS = 256
seen = {"rows": [], "steps": [], "batches": 0}


def get_row(data, index, get=TensorDataset.__getitem__):
    if len(data) == TRAINING_ROWS:
        seen["rows"].append(index)
    return get(data, index)


def cross_entropy(*args, compute=F.cross_entropy, **kwargs):
    seen["batches"] += torch.is_grad_enabled()
    is_corrupt = torch.is_grad_enabled() and seen["batches"] == 3 and RANK == RANKS - 1
    return compute(*args, **kwargs) * (float("nan") if is_corrupt else 1)


def note_step(optimizer, *_):
    group = optimizer.param_groups[0]
    weights = [p.full_tensor() if hasattr(p, "full_tensor") else p for p in group["params"]]
    seen["steps"].append([group["lr"], sum(weight.abs().sum().item() for weight in weights)])


def strftime(form, format_time=time.strftime):
    """The ranks' clocks are a second apart."""
    return format_time(form, time.gmtime(RANK))


TensorDataset.__getitem__, F.cross_entropy, time.strftime = get_row, cross_entropy, strftime
register_optimizer_step_post_hook(note_step)
sys.argv += ["--epochs", "6"]
runpy.run_path("port.py", run_name="__main__")
print(json.dumps(seen | {"folders": len(list(Path("runs").iterdir()))}))
