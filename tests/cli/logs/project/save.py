import torch
import torch.distributed as dist
from net import Net
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(Net())
if dist.get_rank() == 0:
    torch.save(model.state_dict(), "last.pt")
dist.destroy_process_group()
