"""A small detector, and a moving average of it."""

import copy

import torch
from torch import nn


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(8, 4)
        self.stride = [8, 16, 32]
        self.names = ["cat", "dog"]

    def forward(self, images):
        return self.head(images)


class Ema:
    def __init__(self, model):
        self.shadow = copy.deepcopy(model)

    @torch.no_grad()
    def update(self, model):
        for average, parameter in zip(self.shadow.parameters(), model.parameters(), strict=True):
            average.lerp_(parameter, 0.01)
