import torch.distributed as dist
import torch.multiprocessing as mp
from net import Net, describe
from torch.nn.parallel import DistributedDataParallel


def work(rank):
    dist.init_process_group("gloo", "file:///scratch/job/store", rank=rank, world_size=2)
    model = DistributedDataParallel(Net())
    if rank != 0:
        print(describe(model))
    dist.barrier()


if __name__ == "__main__":
    mp.spawn(work, nprocs=2)
