"""A rehearsal fails where NCCL would, and not where a tensor's device is only a guess."""

import pytest

NO_DEVICE = 'dist.init_process_group("nccl")'


@pytest.mark.parametrize(
    "body",
    [
        "DDP(nn.Linear(2, 1).cuda(), device_ids=[rank])",
        "dist.all_reduce(torch.ones(1, device='cuda:0'))",
        "torch.ones(1).to(rank); dist.all_gather_object([0, 0], rank)",
    ],
)
def test_two_ranks_on_one_gpu(workspace, on_two_ranks, body):
    launch = on_two_ranks(body, start=NO_DEVICE).only
    assert (launch["result"], launch["rule"]) == ("crash", "wrong-device")
    assert launch["line"] == workspace.line_of("train.py", body)
    assert "ranks 0 and 1 both on GPU 0" in launch["message"]


@pytest.mark.parametrize(
    "start",
    [
        f"os.environ['CUDA_VISIBLE_DEVICES'] = str(rank); {NO_DEVICE}",
        f"torch.ones(1).cuda(); torch.cuda.set_device(rank); {NO_DEVICE}",
        "dist.init_process_group('gloo')",
    ],
)
def test_ranks_that_may_use_the_gpu_that_they_call_the_first(on_two_ranks, start):
    assert on_two_ranks("dist.barrier(); DDP(nn.Linear(2, 1).cuda())", start=start).results == ["ok"]


@pytest.mark.parametrize(
    "body",
    [
        "x = torch.ones(1); x.cuda(); dist.all_reduce(x)",
        "dist.broadcast(torch.ones(1).cuda().cpu(), 0)",
        "dist.all_gather([torch.ones(1), torch.ones(1)], torch.ones(1).cuda())",
        "dist.all_reduce(torch.ones(1) * 2)",
        "DDP(nn.Linear(2, 1))",
    ],
)
def test_nccl_is_given_a_cpu_tensor(workspace, on_two_ranks, body):
    launch = on_two_ranks(body).only
    assert (launch["result"], launch["line"]) == ("crash", workspace.line_of("train.py", body))
    assert "device type cpu" in launch["message"]


def test_tensors_that_are_or_may_be_on_a_gpu(workspace, on_two_ranks):
    workspace.write("site-packages/library.py", "def device_of(tensor):\n    return tensor.device")
    run = on_two_ranks(
        """
        sys.path.append("site-packages")
        from library import device_of
        x = torch.ones(1).cuda()
        dist.all_reduce(torch.ones(1).to(x))
        dist.all_reduce(torch.ones(1).type_as(x))
        dist.all_reduce(torch.ones(1).type(torch.cuda.FloatTensor))
        dist.all_reduce(torch.ones(1).to(device_of(x)))
        dist.all_reduce(x.to(device_of(x)))
        dist.all_reduce(torch.ones(1, device=device_of(x)))
        dist.all_reduce(torch.zeros_like(input=x))
        dist.all_reduce(torch.tensor(1.0) + x)
        dist.all_reduce(torch.ones(1), group=dist.new_group(backend="gloo"))
        """
    )
    assert run.results == ["ok"], run.stdout


def test_nodes_part_the_local_rank_from_the_global_one(on_two_ranks):
    run = on_two_ranks(
        """
        assert (dist.get_world_size(), torch.cuda.device_count(), os.environ["LOCAL_WORLD_SIZE"]) == (4, 2, "2")
        assert (int(os.environ["GROUP_RANK"]), int(os.environ["LOCAL_RANK"])) == divmod(rank, 2)
        DDP(nn.Linear(2, 1).cuda())
        """,
        nodes=2,
    )
    assert run.results == ["ok"], run.stdout


def test_the_global_rank_picks_the_gpu(on_two_ranks):
    launch = on_two_ranks("torch.cuda.set_device(rank)", start=NO_DEVICE, nodes=2).only
    assert (launch["result"], launch["rule"]) == ("crash", "wrong-device")
    assert launch["rank"] >= 2
