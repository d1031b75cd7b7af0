"""Time a rehearsal of a tiny script against the same three launches started by hand.

    python benchmarks/smoke.py [--rounds N]

By hand there are no GPUs, so the script then falls back to the CPU and gloo. The two sides take turns, so that a busy
machine slows both. Exits with 1 if the median ratio is over the budget.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BUDGET = 1.5

SCRIPT = """
import os
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

gpus = torch.cuda.device_count()
device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0))) if gpus else torch.device("cpu")
model = torch.nn.Linear(8, 1).to(device)
if "RANK" in os.environ:
    dist.init_process_group("nccl" if gpus else "gloo")
    model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[device] if gpus else None)
elif gpus > 1:
    model = torch.nn.DataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for epoch in range(2):
    for batch in DataLoader(torch.randn(12, 8), batch_size=4):
        optimizer.zero_grad()
        model(batch.to(device)).square().mean().backward()
        optimizer.step()
if os.environ.get("RANK", "0") == "0":
    torch.save(model.state_dict(), "last.pt")
del model  # Freed after its group, DDP can deadlock in gloo.
if dist.is_initialized():
    dist.destroy_process_group()
"""

PYTHON = sys.executable
BY_HAND = [
    [PYTHON, "train.py"],
    [PYTHON, "train.py"],
    [PYTHON, "-m", "torch.distributed.run", "--nproc_per_node=2", "--master_port=29517", "train.py"],
]
REHEARSAL = [[PYTHON, "-m", "ddpfix", "smoke", "--python", PYTHON, "train.py"]]


def seconds(commands: list[list[str]], folder: str) -> float:
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "TMPDIR": folder}
    started = time.perf_counter()
    for command in commands:
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{' '.join(command)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


def main() -> int:
    parser = argparse.ArgumentParser(description="Time a rehearsal against the same launches started by hand.")
    parser.add_argument("--rounds", type=int, default=3)
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(SCRIPT)
        rounds = max(1, parser.parse_args().rounds)
        seconds(BY_HAND[:1], folder)  # The first import of torch reads it from disk.
        for number in range(1, rounds + 1):
            by_hand, rehearsed = seconds(BY_HAND, folder), seconds(REHEARSAL, folder)
            ratios.append(rehearsed / by_hand)
            print(f"round {number}: by hand {by_hand:.1f} s, rehearsed {rehearsed:.1f} s, ratio {ratios[-1]:.2f}")
    ratio = statistics.median(ratios)
    print(f"median ratio {ratio:.2f}, budget {BUDGET}")
    return int(ratio > BUDGET)


if __name__ == "__main__":
    sys.exit(main())
