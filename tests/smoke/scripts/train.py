"""A small, correct CUDA training script that works in every launch."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

distributed = "RANK" in os.environ
local_rank = int(os.environ.get("LOCAL_RANK", 0))
torch.cuda.set_device(local_rank)
if distributed:
    dist.init_process_group("nccl")

bare = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 2)).cuda()
model = bare
if distributed:
    bare = nn.SyncBatchNorm.convert_sync_batchnorm(bare)
    model = nn.parallel.DistributedDataParallel(bare, device_ids=[local_rank], output_device=local_rank)
elif torch.cuda.device_count() > 1:
    model = nn.DataParallel(bare)

data = TensorDataset(torch.randn(4000, 1, 4, 4), torch.randint(2, (4000,)))
sampler = DistributedSampler(data) if distributed else None
loader = DataLoader(data, batch_size=8, sampler=sampler, num_workers=1, pin_memory=True)
optimizer = torch.optim.AdamW(model.parameters())
scaler = torch.cuda.amp.GradScaler()

for epoch in range(2):
    if distributed:
        sampler.set_epoch(epoch)
    for images, labels in loader:
        with torch.autocast("cuda"):
            loss = nn.functional.cross_entropy(model(images.cuda(non_blocking=True)), labels.to(local_rank))
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
    if local_rank == 0:
        torch.save(bare.state_dict(), "last.pt")
    if distributed:
        dist.barrier(device_ids=[local_rank])
    bare.load_state_dict(torch.load("last.pt", map_location={"cuda:0": f"cuda:{local_rank}"}))
    if distributed:
        dist.barrier()

if distributed:
    dist.destroy_process_group()
