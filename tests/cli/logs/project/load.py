import torch
from net import Net

model = Net()
model.load_state_dict(torch.load("last.pt"))
