import torch.distributed as dist
from net import Net, describe
from torch.nn.parallel import DistributedDataParallel

dist.init_process_group("gloo")
model = DistributedDataParallel(Net())
if dist.get_rank() != 0:
    print(describe(model))
dist.barrier()
