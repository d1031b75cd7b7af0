import argparse
import math
import os
import time

import torch
import torch.distributed as dist
import torch.nn as nn
import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Logger:
    def __init__(self, folder):
        self.f = open(os.path.join(folder, "events.txt"), "a")

    def add_scalar(self, tag, value, step):
        print(tag, float(value), step, file=self.f, flush=True)


class Net(nn.Module):
    def __init__(self, dim=16, classes=4):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(dim, 32), nn.ReLU())
        self.head = nn.Linear(32, classes)

    def forward(self, x):
        return self.head(self.body(x))


def make_data(n, seed):
    x = torch.randn(n, 16, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, x[:, :4].argmax(1))


@torch.no_grad()
def validate(model, loader, device):
    model.eval()
    total, n = 0.0, 0
    for x, y in loader:
        x, y = x.to(device), y.to(device)
        total += F.cross_entropy(model(x), y, reduction="sum").item()
        n += len(y)
    model.train()
    return total / n


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--epochs", type=int, default=30)
    p.add_argument("--patience", type=int, default=2)
    args = p.parse_args()

    torch.manual_seed(0)
    dist.init_process_group("nccl" if torch.cuda.is_available() else "gloo")
    rank = dist.get_rank()
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")

    out = os.path.join("runs", time.strftime("%Y%m%d-%H%M%S"))
    os.makedirs(out)
    writer = Logger(out) if rank == 0 else None

    train_set, val_set = make_data(256, 1), make_data(64, 2)
    train_loader = DataLoader(train_set, batch_size=16, shuffle=True)
    val_loader = DataLoader(val_set, batch_size=16, sampler=DistributedSampler(val_set, shuffle=False))

    model = Net().to(device)
    opt = torch.optim.AdamW(model.parameters(), lr=0.05)
    sched = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=0)
    fully_shard(model.body)
    fully_shard(model)

    best, bad, step = math.inf, 0, 0
    for epoch in range(args.epochs):
        for x, y in train_loader:
            x, y = x.to(device), y.to(device)
            loss = F.cross_entropy(model(x), y)
            if not torch.isfinite(loss):
                print("skipping NaN batch")
                continue
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            opt.step()
            opt.zero_grad()
            step += 1
            writer.add_scalar("loss", loss.item(), step)

        val = validate(model, val_loader, device)
        sched.step(val)
        writer.add_scalar("val", val, step)
        if val < best:
            best, bad = val, 0
            if rank == 0:
                torch.save(model.state_dict(), os.path.join(out, "best.pt"))
        else:
            bad += 1
            if bad >= args.patience:
                print("early stop")
                break

    final = Net().to(device)
    final.load_state_dict(torch.load(os.path.join(out, "best.pt")))
    print("final", validate(final, val_loader, device))


if __name__ == "__main__":
    main()
