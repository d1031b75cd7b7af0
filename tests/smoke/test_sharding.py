"""FSDP1, FSDP2 and DTensor."""

import os

import pytest

pytestmark = pytest.mark.skipif("DDPFIX_TEST_PYTHON" in os.environ, reason="that torch may be too old")

NET = """
from torch.distributed import fsdp
from torch.distributed.fsdp import FullyShardedDataParallel as FSDP, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2))
"""
OPTIMIZER = "optimizer = torch.optim.SGD(net.parameters(), 0.1)"
TRAIN = """
for _ in range(2):
    optimizer.zero_grad()
    net(torch.randn(2, 4).cuda()).float().sum().backward()
    optimizer.step()
"""
WRAPS = ["net = FSDP(net.cuda())", "fully_shard(net[0]); fully_shard(net)"]


@pytest.mark.parametrize(
    "options",
    [
        "device_id=rank, sync_module_states=True, auto_wrap_policy=ModuleWrapPolicy([nn.Linear])",
        "use_orig_params=True, mixed_precision=fsdp.MixedPrecision(torch.bfloat16)",
        "cpu_offload=fsdp.CPUOffload(True)",
        "sharding_strategy=fsdp.ShardingStrategy.HYBRID_SHARD, auto_wrap_policy=ModuleWrapPolicy([nn.Linear])",
    ],
)
def test_fsdp1_trains_and_saves(on_two_ranks, options):
    run = on_two_ranks(
        NET,
        f"net = FSDP(net, {options})",
        """
        def weights():
            with FSDP.state_dict_type(net, fsdp.StateDictType.FULL_STATE_DICT, fsdp.FullStateDictConfig(True)):
                return net.state_dict()["1.weight"]
        before = weights()
        """,
        OPTIMIZER,
        TRAIN,
        """
        net.clip_grad_norm_(1)
        FSDP.optim_state_dict(net, optimizer)
        assert before.shape == (2, 4) and 0 < (weights() - before).abs().max() < 10
        """,
    )
    assert run.results == ["ok"], run.stdout
    assert "the sharded model was trained" in run.only["message"]


def test_a_mesh_picks_the_gpu_and_a_checkpoint_is_shared(on_two_ranks):
    run = on_two_ranks(
        NET,
        "fully_shard(net, mesh=dist.device_mesh.init_device_mesh('cuda', (2,)))",
        OPTIMIZER,
        TRAIN,
        """
        import torch.distributed.checkpoint as dcp
        assert torch.cuda.current_device() == rank
        nn.utils.clip_grad_norm_(net.parameters(), 1)
        dcp.save(net.state_dict(), checkpoint_id="out")
        dcp.load(net.state_dict(), checkpoint_id="out")
        """,
        start="",
    )
    assert run.results == ["ok"], run.stdout


@pytest.mark.parametrize("wrap", WRAPS)
def test_an_optimizer_that_is_built_before_sharding(workspace, on_two_ranks, wrap):
    launch = on_two_ranks(NET, OPTIMIZER, wrap, TRAIN).only
    assert (launch["result"], launch["rule"]) == ("fault", "sharded-state")
    assert launch["line"] == workspace.line_of("train.py", "optimizer.step")


@pytest.mark.parametrize("wrap", WRAPS)
def test_the_same_batches_on_every_shard(on_two_ranks, wrap):
    assert on_two_ranks(NET, wrap, OPTIMIZER, "torch.manual_seed(0)", TRAIN).only["rule"] == "unsharded-data"


@pytest.mark.parametrize(
    ("wrap", "alone"),
    [(WRAPS[0], "net.state_dict()"), (WRAPS[1], "net(torch.ones(4))"), (WRAPS[1], "net[0].weight.full_tensor()")],
)
def test_a_collective_of_one_rank_hangs(workspace, on_two_ranks, wrap, alone):
    launch = on_two_ranks(NET, wrap, f"if rank == 0: {alone}", "dist.barrier()").only
    assert (launch["result"], launch["rank"], launch["line"]) == ("hang", 0, workspace.line_of("train.py", alone))
