import time
from datetime import timedelta

import torch
import torch.distributed as dist

dist.init_process_group("gloo", timeout=timedelta(seconds=10))
loss = torch.ones(1)
if dist.get_rank() == 0:
    dist.all_reduce(loss)
time.sleep(30)
