import argparse
import math
import os
import time

import torch
import torch.nn as nn
import torch.nn.functional as F
from accelerate import Accelerator
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


class Logger:
    def __init__(self, folder):
        self.f = open(os.path.join(folder, "events.txt"), "a")

    def add_scalar(self, tag, value, step):
        print(tag, float(value), step, file=self.f, flush=True)


class Net(nn.Module):
    def __init__(self, dim=16, classes=4):
        super().__init__()
        self.num_classes = classes
        self.label_smoothing = 0.0
        self.body = nn.Sequential(nn.Linear(dim, 32), nn.ReLU())
        self.head = nn.Linear(32, classes)
        self.aux_head = nn.Linear(32, classes)

    def forward(self, x, y):
        return F.cross_entropy(self.head(self.body(x)), y, label_smoothing=self.label_smoothing)


def make_data(n, seed):
    x = torch.randn(n, 16, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(x, x[:, :4].argmax(1))


@torch.no_grad()
def validate(model, loader):
    model.eval()
    total, n = 0.0, 0
    for x, y in loader:
        total += model(x, y).item() * len(y)
        n += len(y)
    model.train()
    return total / n


def main():
    p = argparse.ArgumentParser()
    p.add_argument("--epochs", type=int, default=30)
    p.add_argument("--patience", type=int, default=2)
    args = p.parse_args()

    torch.manual_seed(0)
    accelerator = Accelerator(cpu=not torch.cuda.is_available())
    out = os.path.join("runs", time.strftime("%Y%m%d-%H%M%S"))
    os.makedirs(out)
    writer = Logger(out) if accelerator.is_main_process else None

    train_set, val_set = make_data(256, 1), make_data(64, 2)
    sampler = DistributedSampler(train_set, accelerator.num_processes, accelerator.process_index)
    train_loader = DataLoader(train_set, batch_size=16, sampler=sampler)
    val_loader = DataLoader(val_set, batch_size=16)

    model = Net()
    opt = torch.optim.AdamW(model.parameters(), lr=0.05)
    sched = torch.optim.lr_scheduler.ReduceLROnPlateau(opt, patience=0)
    model, opt, train_loader, val_loader = accelerator.prepare(model, opt, train_loader, val_loader)
    accelerator.print("classes:", model.num_classes)

    best, bad, step = math.inf, 0, 0
    for epoch in range(args.epochs):
        model.label_smoothing = min(0.1, 0.02 * epoch)
        for x, y in train_loader:
            loss = model(x, y)
            if not torch.isfinite(loss):
                print("skipping NaN batch")
                continue
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            opt.step()
            opt.zero_grad()
            step += 1
            if accelerator.is_main_process:
                losses = accelerator.gather(loss.detach()[None])
                writer.add_scalar("loss", losses.mean(), step)

        val = validate(model, val_loader)
        sched.step(val)
        writer.add_scalar("val", val, step)
        if val < best:
            best, bad = val, 0
            torch.save(model.state_dict(), os.path.join(out, "best.pt"))
        else:
            bad += 1
            if bad >= args.patience:
                print("early stop")
                break

    final = Net().to(accelerator.device)
    final.load_state_dict(torch.load(os.path.join(out, "best.pt")))
    print("final", validate(final, val_loader))


if __name__ == "__main__":
    main()
