"""Works on one GPU. Under torchrun it crashes in two places."""

import os

import torch
from network import Detector, Ema
from torch.nn.parallel import DistributedDataParallel

RANK = int(os.environ.get("RANK", -1))

model = Detector()
ema = Ema(model) if RANK in (-1, 0) else None
if RANK != -1:
    torch.distributed.init_process_group("gloo")
    model = DistributedDataParallel(model)
grid = max(model.stride)

optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(grid, 8)).square().mean().backward()
    optimizer.step()
    ema.update(model)
print("trained on a grid of", grid)
