"""What correct scripts do on two ranks. None of it may be taken for a hang or for drift."""

import copy
import os
import time

import torch
import torch.distributed as dist
from checks import run_all
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook, bf16_compress_hook
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

RANK = int(os.environ["LOCAL_RANK"])
MODERN = hasattr(torch, "accelerator")


def wrapped(**options):
    model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Linear(4, 1)).cuda()
    return DistributedDataParallel(model, device_ids=[RANK], **options)


def train(model, steps=3, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(4, 2).cuda()).sum().backward()
        optimizer.step()


def gathered(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def is_in_sync(model):
    first, second = gathered([parameter.tolist() for parameter in model.parameters()])
    return first == second


def check_backend_and_devices():
    assert dist.get_backend() == "nccl" and torch.cuda.device_count() == 2
    model = wrapped()
    assert model.device_ids == [RANK] and model.device == next(model.parameters()).device


def check_collectives():
    value = torch.tensor([RANK + 1.0]).cuda()
    stacked = torch.empty(2, 1).cuda()
    dist._all_gather_base(stacked, value)
    assert stacked.tolist() == [[1], [2]]
    dist.all_reduce(value, dist.ReduceOp.AVG, async_op=True).wait()
    assert value.item() == 1.5
    names = [f"from {RANK}"]
    dist.broadcast_object_list(names, src=1, device=torch.device("cuda", RANK))
    assert names == ["from 1"]
    for gather in ("all_gather_into_tensor", "all_gather_single"):
        if hasattr(dist, gather):
            flat = torch.empty(4).cuda()
            getattr(dist, gather)(flat, torch.full((2, 1), float(RANK)).cuda())
            assert flat.tolist() == [0, 0, 1, 1]
    if hasattr(dist, "all_gather_single"):
        (dist.all_gather_single if RANK else dist.all_gather_into_tensor)(stacked, value)
    if MODERN:
        dist.reduce_scatter_tensor(value, torch.tensor([1.0, 2.0]).cuda())
        assert value.item() == 2 * (RANK + 1)


def check_parts_of_any_shape():
    parts = [torch.empty(1).cuda(), torch.empty(2, 1).cuda()]
    dist.all_gather(parts, torch.tensor([2.0, 3.0] if RANK else 1.0).cuda())
    assert [part.tolist() for part in parts] == [[1], [[2], [3]]]
    parts = [torch.empty(1 + RANK).cuda(), torch.empty(1 + RANK).cuda()]
    dist.all_to_all(parts, [torch.full((1,), float(RANK)).cuda(), torch.full((2,), float(RANK)).cuda()])
    assert [part.tolist() for part in parts] == [[0] * (1 + RANK), [1] * (1 + RANK)]


def check_loaders_of_unequal_length_that_do_not_hang():
    model, loader = wrapped(), DataLoader(range(100 + RANK))
    for step, _ in enumerate(loader):
        if step == 50:
            break
        train(model, steps=1)
    for _ in zip(range(50), loader):  # noqa: B905
        train(model, steps=1)
    with model.join():
        for _ in loader:
            train(model, steps=1)
    for step, _ in enumerate(loader):
        if step % 2:
            dist.barrier()
    assert gathered(step) == [2, 2]
    longest = max(gathered(len(loader)))
    for _ in loader:
        train(model, steps=1)
    train(model, steps=longest - len(loader))


def check_groups_and_messages():
    alone, both = dist.new_group([0]), dist.new_group(backend="nccl")
    if RANK == 0:
        dist.barrier(alone)
        dist.send(torch.ones(1).cuda(), 1)
    else:
        dist.recv(torch.zeros(1).cuda(), 0)
    received = torch.zeros(1).cuda()
    swap = [
        dist.P2POp(dist.isend, torch.tensor([RANK + 1.0]).cuda(), 1 - RANK),
        dist.P2POp(dist.irecv, received, 1 - RANK),
    ]
    for work in [operation.op(operation.tensor, operation.peer) for operation in swap]:
        work.wait()
    dist.barrier(both)
    assert received.item() == 2 - RANK


def check_barriers_on_different_lines():
    if RANK != 0:
        dist.barrier()
    if RANK == 0:
        time.sleep(0.5)
        dist.barrier()
    assert gathered(RANK) == [0, 1]


def check_sync_batch_norm():
    whole = torch.arange(24.0).view(4, 2, 3) ** 2
    plain = nn.BatchNorm1d(2)
    synced = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain)).cuda()
    assert torch.allclose(synced(whole.chunk(2)[RANK]), plain(whole).chunk(2)[RANK], atol=1e-5)
    assert torch.allclose(synced.running_var, plain.running_var)


def check_ddp_options():
    for options in ({"static_graph": True}, {"find_unused_parameters": True}, {"gradient_as_bucket_view": True}):
        model = wrapped(**options)
        train(model)
        assert is_in_sync(model)


def check_accumulation_and_lone_evaluation_of_the_inner_model():
    model = wrapped()
    with model.no_sync():
        model(torch.randn(4, 2)).sum().backward()
    train(model)
    if RANK == 0:
        with torch.no_grad():
            model.module(torch.randn(4, 2))
    train(model)
    assert is_in_sync(model)


def check_communication_hook():
    model = wrapped()
    model.register_comm_hook(None, bf16_compress_hook if MODERN else allreduce_hook)
    train(model)
    assert is_in_sync(model)


def check_uneven_inputs():
    model = wrapped()
    with model.join():
        train(model, steps=2 + RANK)
    train(model)
    assert is_in_sync(model)


def check_sharded_optimizer():
    model = wrapped()
    train(model, optimizer=ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam))
    assert is_in_sync(model)


def check_fully_shard():
    if MODERN:
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        for mesh in (None, init_device_mesh("cuda", (2,))):
            model = fully_shard(nn.Linear(2, 4).cuda(), mesh=mesh)
            train(model)
            assert model.weight.full_tensor().shape == (4, 2)


def check_ranks_share_their_files():
    if RANK == 0:
        os.remove("old.txt")
    with open("log.txt", "a") as log:
        log.write(f"{RANK}\n")
    dist.barrier()
    with open("log.txt") as log:
        assert sorted(log.read().split()) == ["0", "1", "before"]
    assert not os.path.exists("old.txt")


def check_nothing_listens_beyond_loopback():
    if os.path.exists("/proc/net/tcp"):
        folders = [f"/proc/{pid}/fd" for pid in (os.getpid(), os.getppid())]
        links = [f"{folder}/{name}" for folder in folders for name in os.listdir(folder)]
        held = {os.readlink(link) for link in links if os.path.exists(link)}
        listening = set()
        for table in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
            with open(table) as rows:
                sockets = [row.split() for row in rows]
            listening |= {row[1].split(":")[0] for row in sockets if row[3] == "0A" and f"socket:[{row[9]}]" in held}
        assert listening <= {"0100007F"}


def check_a_second_world():
    dist.destroy_process_group()
    time.sleep(0.2 * RANK)
    dist.init_process_group("nccl", init_method="file://" + os.path.abspath("meet"), rank=RANK, world_size=2)
    assert gathered(RANK) == [0, 1]


torch.cuda.set_device(RANK)
torch.manual_seed(RANK)
dist.init_process_group("nccl", **({"device_id": torch.device("cuda", RANK)} if MODERN else {}))
run_all(globals())
