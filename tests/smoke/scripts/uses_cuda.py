"""What a script may ask of two GPUs in one process."""

import copy
import io
import os
import pickle
import threading

import numpy as np
import torch
from checks import raises, run_all
from torch import nn
from torch.cuda import device_count
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, IterableDataset

MODERN = hasattr(torch, "accelerator")


def check_tensors_are_on_the_only_gpu_used_so_far():
    assert (torch.ones(1).to(1) + 1).device.index == 1 and torch.cuda.current_device() == 0


def check_queries():
    assert torch.cuda.is_available() and device_count() == 2
    assert torch.cuda.get_device_name(1) == torch.cuda.get_device_properties("cuda:1").name
    assert torch.cuda.get_device_capability() >= (8, 0) and torch.cuda.is_bf16_supported()
    assert torch.version.cuda and torch.backends.cudnn.version() and torch.distributed.is_nccl_available()
    assert torch.backends.cudnn.is_available()
    torch.backends.cudnn.benchmark = torch.backends.cuda.matmul.allow_tf32 = True


def check_current_device():
    with torch.cuda.device(1):
        assert torch.cuda.current_device() == 1
    torch.cuda.set_device(-1)
    assert torch.cuda.current_device() == 0
    assert raises(RuntimeError, "invalid device ordinal", lambda: torch.cuda.set_device(2))
    assert raises(RuntimeError, "invalid device ordinal", lambda: torch.ones(1).to("cuda:2"))


def check_visible_devices():
    assert "CUDA_VISIBLE_DEVICES" not in os.environ
    for visible, count in (("1", 1), ("-1", 0), ("", 0), ("4,5,6", 2)):
        os.environ["CUDA_VISIBLE_DEVICES"] = visible
        assert device_count() == count
    del os.environ["CUDA_VISIBLE_DEVICES"]


def check_moves():
    x = torch.ones(2)
    for moved in (x.cuda(), x.cuda(1, True), x.to(1), x.to(device="cuda"), x.to(torch.device(1), non_blocking=True)):
        assert moved.sum().item() == 2
    assert x.to("cuda", torch.float64).dtype == torch.float64
    assert isinstance(torch.device(1), torch.device) and torch.device(1) == torch.device("cuda:1")
    for model in (nn.Linear(2, 3).cuda(), nn.Linear(2, 3).to(1), nn.Linear(2, 3, device="cuda").to(device="cuda:1")):
        assert model(x.pin_memory().cuda()).shape == (3,)


def check_factories():
    made = [
        torch.zeros(2, device="cuda"),
        torch.empty(2, pin_memory=True),
        torch.arange(2, device=1),
        torch.tensor([1, 2], device=torch.device("cuda")),
        torch.randn_like(torch.ones(2), device="cuda"),
        torch.ones(1).new_full((2,), 3, device="cuda"),
        torch.randperm(2, device="cuda", generator=torch.Generator(device="cuda").manual_seed(1)),
    ]
    assert [len(tensor) for tensor in made] == [2] * len(made)
    assert pickle.loads(pickle.dumps(torch.zeros)) is torch.zeros


def check_where_tensors_are():
    x = torch.ones(2).cuda()
    assert x.is_cuda and (x + 1).device == torch.device("cuda:0") and x.get_device() == 0
    fetched = x.cpu()
    x += 1
    assert fetched.tolist() == [1, 1] and fetched.device.type == "cpu" and fetched.cuda().is_cuda


def check_tensors_on_the_host():
    x, model, saved = torch.ones(2), nn.Linear(2, 2), io.BytesIO()
    assert x.cuda().is_cuda and not x.is_cuda and x.pin_memory().is_pinned()
    assert not model.cpu().weight.is_cuda and model.to(0).weight.is_cuda
    torch.save({"model": model.state_dict()}, saved)
    assert not torch.load(io.BytesIO(saved.getvalue()), map_location="cpu")["model"]["bias"].is_cuda


def check_a_move_leaves_an_array_alone():
    array = np.ones(2)
    torch.from_numpy(array).to(np.int64(0)).add_(1)
    assert array.tolist() == [1, 1]


def check_attention_with_fused_kernels_only():
    if MODERN:
        x = torch.ones(1, 1, 2, 8).cuda()
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.EFFICIENT_ATTENTION):
            assert nn.functional.scaled_dot_product_attention(x, x, x).shape == x.shape


def check_default_device():
    if MODERN:
        with torch.device("meta"):
            assert nn.Linear(2, 2).weight.is_meta
        with torch.device("cuda"):
            assert nn.Linear(2, 2).weight.is_cuda
        torch.set_default_device("cuda")
        assert torch.ones(2).sum() == 2
        torch.set_default_device(None)


def check_old_types():
    assert torch.cuda.FloatTensor(2, 3).fill_(1).sum() == 6
    assert torch.cuda.LongTensor([1, 2]).dtype == torch.int64
    assert torch.ones(1).type(torch.cuda.HalfTensor).dtype == torch.float16
    assert isinstance(torch.ones(1).type("torch.cuda.IntTensor"), torch.cuda.IntTensor)
    assert torch.ones(1).cuda().type() == "torch.cuda.FloatTensor"
    assert torch.ones(1).cpu().type() == "torch.FloatTensor"
    torch.set_default_tensor_type("torch.cuda.FloatTensor")


def check_seeds():
    torch.manual_seed(1)
    expected = torch.rand(1)
    torch.manual_seed(1)
    assert torch.cuda.initial_seed() == 1
    torch.cuda.manual_seed_all(2)
    torch.cuda.set_rng_state_all(torch.cuda.get_rng_state_all())
    with torch.random.fork_rng(devices=[0]):
        torch.rand(1)
    assert torch.rand(1) == expected


def check_memory():
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    free, total = torch.cuda.mem_get_info()
    assert free < total and torch.cuda.max_memory_allocated() / torch.cuda.memory_reserved(0) > 0
    assert torch.cuda.memory_stats()["allocated_bytes.all.peak"] >= 0 and torch.cuda.memory_summary()


def check_streams_and_events():
    stream, start, end = torch.cuda.Stream(), torch.cuda.Event(enable_timing=True), torch.cuda.Event(True)
    start.record()
    with torch.cuda.stream(stream), torch.cuda.nvtx.range("copy"):
        x = torch.ones(1).cuda(non_blocking=True)
    torch.cuda.current_stream().wait_stream(stream)
    x.record_stream(torch.cuda.current_stream())
    end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


def check_accelerator():
    if MODERN:
        device = torch.accelerator.current_accelerator()
        assert device.type == "cuda" and torch.accelerator.device_count() == 2
        torch.accelerator.set_device_index(0)
        torch.accelerator.synchronize()
        assert torch.get_device_module(device).is_available()
        assert torch.distributed.get_default_backend_for_device(device) == "nccl"


def check_mixed_precision():
    model = nn.Linear(2, 2).cuda()
    optimizer, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.cuda.amp.GradScaler(init_scale=4)
    before = model.bias.detach().clone()
    with torch.cuda.amp.autocast(dtype=torch.bfloat16):
        assert torch.is_autocast_enabled()
        loss = model(torch.ones(1, 2).cuda().bfloat16()).float().sum()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)
    scaler.step(optimizer)
    scaler.update()
    assert torch.allclose(model.bias, before - 0.1)
    assert raises(RuntimeError, "", lambda: model(torch.ones(1, 2).bfloat16()))


def check_fused_optimizer():
    if MODERN:
        model = nn.Linear(2, 2).cuda()
        optimizer, scaler = torch.optim.AdamW(model.parameters(), fused=True), torch.amp.GradScaler("cuda")
        scaler.scale(model(torch.ones(2).cuda()).sum()).backward()
        scaler.step(optimizer)
        scaler.update()
        assert scaler.is_enabled() and optimizer.state[model.bias]["step"] == 1


def check_map_location():
    saved = io.BytesIO()
    torch.save(torch.ones(2).cuda(), saved)
    for where in ("cuda", torch.device("cuda:1"), {"cpu": "cuda:1"}, lambda storage, _: storage.cuda(1), None):
        assert torch.load(io.BytesIO(saved.getvalue()), map_location=where).sum() == 2


def check_threads_hooks_and_recomputation():
    seen = []

    def use_gpu(x):
        seen.append(torch.ones(1, device="cuda").cuda())
        return x * 2

    thread = threading.Thread(target=use_gpu, args=(1,))
    thread.start()
    thread.join()
    x = torch.ones(1, requires_grad=True)
    x.register_hook(use_gpu)
    checkpoint(use_gpu, x, use_reentrant=True).sum().backward()
    assert len(seen) == 4


def check_torchscript():
    @torch.jit.script
    def pad(x):
        return torch.cat([x, torch.zeros(1, device=x.device)]).to(torch.device("cpu"))

    assert pad(torch.ones(1).cuda()).tolist() == [1, 0]


def check_compile_keeps_its_wrapper():
    if MODERN:
        compiled = torch.compile(nn.Linear(2, 2).cuda(), mode="max-autotune", fullgraph=True)
        assert compiled(torch.ones(2).cuda()).shape == (2,) and "_orig_mod.bias" in compiled.state_dict()


class Summed(nn.Linear):
    def forward(self, x, scale=1):
        self.was_called = True
        return {"loss": super().forward(x).sum() * scale, "rows": x.new_tensor([len(x)])}


def check_data_parallel():
    bare = Summed(2, 1).cuda()
    output = nn.DataParallel(bare)(torch.ones(5, 2).cuda(), scale=2)
    assert output["rows"].tolist() == [3, 2] and output["loss"].shape == (2,)
    output["loss"].sum().backward()
    assert bare.bias.grad == 10 and not hasattr(bare, "was_called")
    assert nn.parallel.data_parallel(bare, torch.ones(4, 2))["rows"].tolist() == [2, 2]
    assert copy.deepcopy(nn.DataParallel(bare, device_ids=[0]))(torch.ones(4, 2))["loss"].shape == ()


class OnGpu(Dataset):
    def __len__(self):
        return 1000

    def __getitem__(self, index):
        return torch.tensor(index, device="cuda")


class Endless(IterableDataset):
    def __iter__(self):
        return iter(int, 1)


def check_each_pass_is_short():
    for options in ({}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True, "pin_memory": True}):
        loader = DataLoader(OnGpu(), **options)
        assert [[batch.item() for batch in loader] for _ in range(2)] == [[0, 1, 2]] * 2
        assert len(loader) == 3 and len(loader.dataset) == 1000
    assert len(list(DataLoader(Endless()))) == 3
    assert len(DataLoader(range(2))) == 2


def check_spawned_workers():
    assert [batch.item() for batch in DataLoader(OnGpu(), num_workers=1, multiprocessing_context="spawn")] == [0, 1, 2]


def check_code_that_counts_on_more_batches():
    loader = DataLoader(OnGpu())
    batches = iter(loader)
    assert [next(batches).item() for _ in range(5)] == [0, 1, 2, 3, 4]
    assert next(batches, None) is None
    assert len(loader) // 10 == 100
    assert int(len(loader) / 10) == 100
    assert round(0.1 * len(loader)) == 100
    assert int(2 * len(loader)) == 2 * len(batches) == 6


def check_prefetcher_sees_the_end():
    batches, taken = iter(DataLoader(OnGpu())), 0
    while True:
        try:
            next(batches)
        except StopIteration:
            break
        taken += 1
    assert taken == 3


class Reusing(DataLoader):
    def __init__(self, dataset):
        super().__init__(dataset)
        self.batches = super().__iter__()

    def __len__(self):
        return 100

    def __iter__(self):
        for _ in range(len(self)):
            yield next(self.batches)


def check_loader_that_reuses_its_pass():
    loader = Reusing(OnGpu())
    assert [[batch.item() for batch in loader] for _ in range(2)] == [[0, 1, 2], [3, 4, 5]]


if __name__ == "__main__":
    run_all(globals())
