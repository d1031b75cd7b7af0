"""Training that runs to its end, and is wrong; and training that only looks so."""

import pytest

MODEL = """
model = DDP(nn.Linear(2, 1).cuda())
optimizer = torch.optim.SGD(model.parameters(), 0.1)

def train(x):
    optimizer.zero_grad()
    loss = model(x.cuda()).square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()
"""
SAME_DATA = "torch.manual_seed(0)\ndata = torch.randn(64, 2)"
PLATEAU = "scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)\nloss = train(torch.randn(4, 2))"


@pytest.mark.parametrize(
    "loop", ["for x in DataLoader(data, 4, shuffle=True): train(x)", "for _ in range(3): train(torch.randn(4, 2))"]
)
def test_the_same_batches_on_every_rank(workspace, on_two_ranks, loop):
    run = on_two_ranks(MODEL, SAME_DATA, loop)
    assert (run.only["result"], run.only["rule"], run.status) == ("fault", "unsharded-data", 1)
    assert run.only["line"] == workspace.line_of("train.py", "loss = model")
    assert "the same 3 batches" in run.only["message"] and "rank 1 gets batches" in run.only["message"]


@pytest.mark.parametrize(
    "loop",
    [
        "for x in DataLoader(data, 4, sampler=torch.utils.data.DistributedSampler(data)): train(x)",
        "for x in DataLoader(data, 4): train(x[rank::2])",
        "for x in DataLoader(data, 4): model.eval()(x)",
        "for _ in range(3): train(torch.ones(4, 2))",
    ],
)
def test_batches_that_are_sharded_or_are_no_training_data(on_two_ranks, loop):
    assert on_two_ranks(MODEL, SAME_DATA, "train(torch.ones(4, 2))", loop).results == ["ok"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("scheduler.step(loss)", "rank 1 has a scheduler that is given"),
        ("rank == 0 and scheduler.step(1.0)", "rank 1 makes none"),
        ("torch.optim.lr_scheduler.ExponentialLR(optimizer, 1 / (1 + rank)).step()", "scheduler that sets 0.05"),
    ],
)
def test_schedulers_that_disagree(workspace, on_two_ranks, body, words):
    launch = on_two_ranks(MODEL, PLATEAU, body, "train(torch.randn(4, 2))").only
    assert (launch["result"], launch["rule"]) == ("fault", "divergent-ranks")
    assert launch["line"] == workspace.line_of("train.py", body)
    assert words in launch["message"]


def test_schedulers_that_agree_or_have_a_model_of_their_own(on_two_ranks):
    run = on_two_ranks(
        MODEL,
        PLATEAU,
        """
        own = torch.optim.SGD(nn.Linear(1, 1).parameters(), 0.1)
        torch.optim.lr_scheduler.ReduceLROnPlateau(own).step(loss)
        dist.all_reduce(loss)
        scheduler.step(loss)
        scheduler.step(float("nan"))
        """,
    )
    assert run.results == ["ok"], run.stdout


@pytest.mark.parametrize(
    "step",
    [
        "optimizer.zero_grad(); optimizer.step()",
        "optimizer.zero_grad(set_to_none=False); optimizer.step()",
        "torch.optim.SGD(nn.Linear(2, 1).parameters(), 0.1).step()",
    ],
)
def test_steps_that_move_no_weight(workspace, on_two_ranks, step):
    launch = on_two_ranks(MODEL, "model(torch.randn(4, 2).cuda()).sum().backward()", step).only
    assert (launch["result"], launch["line"]) == ("fault", workspace.line_of("train.py", step))
    assert "move no weight" in launch["message"]


def test_a_warm_up_from_zero_is_ok_and_says_so(on_two_ranks):
    launch = on_two_ranks(MODEL, "optimizer.param_groups[0]['lr'] = 0; train(torch.randn(4, 2))").only
    assert launch["result"] == "ok" and "the learning rate was 0" in launch["message"]


def test_a_step_with_a_closure(on_two_ranks):
    run = on_two_ranks(MODEL, "optimizer.step(lambda: model(torch.randn(4, 2).cuda()).sum().backward())")
    assert run.results == ["ok"]
