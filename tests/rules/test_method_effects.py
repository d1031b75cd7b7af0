"""What a method does decides what kind of fix its call gets."""

import pytest
from rules.harness import tool

PROGRAM = """\
import random

import somelib
import torch
import torch.distributed as td
from torch import nn
from torch.nn import init as fill


def shake(layer):
    layer.weight.data.normal_()


class Cell(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = nn.Linear(2, 2)

    def lock(self):
        self.out.requires_grad_(False)

    def width(self):
        return self.out.in_features


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.gain = nn.Linear(4, 1), 1.0
        self.head = nn.Linear(1, 1)
        self.cell = Cell()
        self.seen = []

    def forward(self, x):
        return self.head(x) * self.gain

    def act(self, x):
        {body}


td.init_process_group("gloo")
model = nn.parallel.DistributedDataParallel(Net())
if {test}:
    model.act(torch.load("x.pt"))
"""


def fix_for(body, test="True"):
    (finding,) = tool.check({"train.py": PROGRAM.format(body=body.replace("\n", "\n        "), test=test)})
    return finding.fix and finding.fix.safety


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ("print(sum(p.numel() for p in self.parameters()))", "safe"),
        ("self.seen.append(len(x))", "safe"),
        ("self.head.weight.data.clamp_(0, 1)", "safe"),
        ("print(self.cell.width())", "safe"),
        ("torch.save(self.state_dict(), 'a.pt')", "safe"),
        ("td.barrier()", "safe"),
        ("somelib.tune(self)", "unsafe"),
        ("self.head.tune()", "unsafe"),
        ("self.inherited()", "unsafe"),
        ("self.head.bias.data.copy_(x)", "unsafe"),
        ("setattr(self, x, None)", "unsafe"),
        ("self.head.bias.data.copy_(x.mean())", None),
        ("self.head.bias.data += random.random()", None),
        ("self.head.bias.data[0] = td.get_rank()", None),
        ("if td.get_rank():\n    self.head.bias.data.zero_()", None),
        ("for layer in [self.head]:\n    w = layer.weight.detach()\n    w.mul_(torch.rand(1))", None),
        ("fill.xavier_uniform_(self.head.weight)", None),
        ("shake(self.head)", None),
        ("self.cell.lock()", None),
        ("self.head = nn.Linear(1, 2)", None),
        ("del self.head", None),
        ("self(x).sum().backward()", None),
    ],
)
def test_on_every_rank(body, fix):
    assert fix_for(body) == fix


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ("self.seen.append(len(x))", "safe"),
        ("td.barrier()", None),
        ("self.gain /= 2", None),
        ("self.head.weight.data.clamp_(0, 1)", None),
    ],
)
def test_on_the_first_rank_alone(body, fix):
    assert fix_for(body, "td.get_rank() == 0") == fix
