from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stride = 8
        self.fc = nn.Linear(2, 2)

    def forward(self, x):
        return self.fc(x)


def describe(model):
    return f"stride {model.stride}"
