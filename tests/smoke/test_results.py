"""Ok, crash, hang, drift, timeout and unsupported: whom each blames, and where."""

import pytest

DDP = """
bare = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2)).cuda()
model = nn.parallel.DistributedDataParallel(bare, device_ids=[rank])
optimizer = torch.optim.SGD(model.parameters(), 0.1)
batch = torch.arange(8.0).view(4, 2).cuda() ** (rank + 1)
"""


def where(launch):
    return launch["result"], launch["rank"], launch["path"], launch["line"]


def test_ok_in_every_launch_and_last_pt_survives(workspace):
    workspace.copy("train.py")
    workspace.write("last.pt", "three weeks of training")
    run = workspace.run("train.py")
    assert [(each["launch"], each["result"]) for each in run.launches] == [
        ("single", "ok"),
        ("dp", "ok"),
        ("ddp", "ok"),
    ]
    assert list(run.launches[0]) == ["launch", "result", "rank", "path", "line", "message", "rule", "unreached"]
    assert "after 6 optimizer steps" in run.launches[2]["message"]
    assert run.status == 0
    assert (workspace.root / "last.pt").read_text() == "three weeks of training"


def test_crash_names_the_rank_that_failed_and_not_its_peer(workspace, on_two_ranks):
    run = on_two_ranks(
        """
        ema = torch.ones(1) if rank == 0 else None
        try:
            time.sleep(0.3 * rank)
            ema.add_(1)
            dist.barrier()
        finally:
            dist.destroy_process_group()
        """
    )
    assert where(run.only) == ("crash", 1, "train.py", workspace.line_of("train.py", "ema.add_"))
    assert run.only["message"].startswith("AttributeError: 'NoneType' object has no attribute 'add_'")
    assert run.status == 1


def test_crash_in_a_spawned_child_shows_its_own_traceback_once(workspace):
    workspace.write(
        "train.py",
        """
        import torch

        def fail(rank):
            [0][rank]

        def main(rank):
            torch.distributed.init_process_group("gloo", "tcp://127.0.0.1:29500", rank=rank, world_size=2)
            print("started")
            fail(rank)
            torch.distributed.barrier()

        if __name__ == "__main__":
            torch.multiprocessing.spawn(main, nprocs=2)
        """,
    )
    run = workspace.show("--launch", "dp", "train.py")
    assert "rank 1 at train.py:4" in run.stdout
    assert "│ train.py:9  fail(rank)\n      │ train.py:4  [0][rank]\n" in run.stdout
    assert run.stdout.count("IndexError") == 1 and "started" in run.stdout
    assert run.status == 1


@pytest.mark.parametrize("clause", ["finally: dist.barrier()", "except Exception: dist.barrier(); sys.exit(1)"])
def test_crash_behind_a_barrier_on_the_way_out(workspace, on_two_ranks, clause):
    run = on_two_ranks(
        f"""
        try:
            dist.all_reduce(torch.tensor([1 / (1 - rank)]).cuda())
        {clause}
        """
    )
    assert where(run.only) == ("crash", 1, "train.py", workspace.line_of("train.py", "all_reduce"))


@pytest.mark.parametrize(
    ("statement", "message"),
    [("os._exit(3)", "exited with status 3"), ("__import__('ctypes').string_at(0)", "killed by SIGSEGV")],
)
def test_crash_without_an_exception(workspace, on_two_ranks, statement, message):
    run = on_two_ranks(f"\nif rank == 1:\n    {statement}\ndist.barrier()\n")
    assert where(run.only) == ("crash", 1, "train.py", workspace.line_of("train.py", statement))
    assert run.only["message"] == message


def test_crash_in_a_loaders_worker_points_into_the_dataset(workspace):
    workspace.write(
        "data/labels.py", "class Labels(list):\n    def __getitem__(self, index):\n        return {}['cat']"
    )
    workspace.write(
        "train.py",
        """
        from torch.utils.data import DataLoader
        from data.labels import Labels
        list(DataLoader(Labels([1]), num_workers=1))
        """,
    )
    launch = workspace.run("--launch", "single", "train.py").only
    assert (*where(launch), launch["message"]) == ("crash", 0, "data/labels.py", 3, "KeyError: 'cat'")


def test_crash_in_a_process_that_the_script_starts_again(workspace):
    workspace.write(
        "train.py",
        """
        import subprocess, sys
        if sys.argv[1:]:
            raise KeyError("in the child")
        subprocess.run([sys.executable, __file__, "again"], check=True)
        """,
    )
    launch = workspace.run("--launch", "single", "train.py").only
    assert (launch["result"], launch["line"], launch["message"]) == ("crash", 3, "KeyError: 'in the child'")


def test_a_helper_that_fails_or_is_stopped_is_no_crash(workspace):
    workspace.write(
        "train.py",
        """
        import multiprocessing, subprocess, sys, time
        subprocess.run([sys.executable, "-c", "1 / 0"])
        helper = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
        helper.start()
        time.sleep(0.3)
        helper.kill()
        helper.join()
        """,
    )
    assert workspace.run("--launch", "single", "train.py").results == ["ok"]


def test_hang_in_different_collectives(workspace, on_two_ranks):
    run = on_two_ranks(
        """
        if rank == 0:
            dist.all_reduce(torch.ones(1).cuda())
        dist.barrier()
        """,
        timeout=float("inf"),
    )
    reduce, barrier = (workspace.line_of("train.py", name) for name in ("all_reduce", "barrier"))
    assert where(run.only) == ("hang", 0, "train.py", reduce)
    assert f"rank 0 waits in all_reduce at train.py:{reduce}" in run.only["message"]
    assert f"rank 1 waits in barrier at train.py:{barrier}" in run.only["message"]
    assert run.status == 1


def test_hang_when_a_rank_has_left(workspace, on_two_ranks):
    run = on_two_ranks("\nif rank == 1:\n    dist.barrier()\n")
    assert where(run.only) == ("hang", 1, "train.py", workspace.line_of("train.py", "barrier"))
    assert "rank 0 has finished" in run.only["message"]


def test_hang_when_a_rank_never_joins(on_two_ranks):
    run = on_two_ranks(start='rank == 1 or dist.init_process_group("nccl")')
    assert run.results == ["hang"]
    assert "rank 0 waits in init_process_group" in run.only["message"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("dist.all_reduce(torch.ones(1 + rank))", "rank 1 waits in all_reduce (8 bytes)"),
        ("dist.all_gather([torch.ones(1 + rank)] * 2, torch.ones(1 + rank))", "all_gather (8 + 8 bytes)"),
        ("dist.broadcast_object_list([1], src=rank)", "broadcast_object_list (root 1)"),
        ("dist.recv(torch.ones(1), 1 - rank)", "rank 0 waits in recv"),
        ("dist.barrier([dist.new_group(), dist.new_group()][rank])", "wait for each other"),
        ("rank == 0 and nn.SyncBatchNorm(1)(torch.ones(2, 1))", "rank 0 waits in SyncBatchNorm's forward"),
    ],
)
def test_other_hangs(on_two_ranks, body, words):
    run = on_two_ranks(body, start='dist.init_process_group("gloo")')
    assert run.results == ["hang"]
    assert words in run.only["message"]


def test_hang_in_a_lone_ddp_forward(workspace, on_two_ranks):
    run = on_two_ranks(
        DDP,
        """
        model(batch).sum().backward()
        if rank == 0:
            with torch.no_grad():
                model.eval()(batch)
        dist.barrier()
        """,
    )
    assert where(run.only) == ("hang", 0, "train.py", workspace.line_of("train.py", "eval"))
    assert "broadcast of buffers" in run.only["message"]


def test_hang_in_a_backward_that_one_rank_skips(workspace, on_two_ranks):
    run = on_two_ranks(DDP, "\nloss = model(batch).sum()\nif rank == 1:\n    loss.backward()\n")
    assert where(run.only) == ("hang", 1, "train.py", workspace.line_of("train.py", "backward"))
    assert "all_reduce of gradients" in run.only["message"]


def test_hang_in_the_backward_passes_of_different_models(on_two_ranks):
    run = on_two_ranks(
        """
        models = [nn.parallel.DistributedDataParallel(nn.Linear(1, width).cuda()) for width in (1, 2)]
        models[rank](torch.ones(1)).sum().backward()
        """
    )
    assert run.results == ["hang"]
    assert "rank 1 waits in DDP's all_reduce of gradients (model 2)" in run.only["message"]


def test_hang_of_loaders_that_differ_past_the_cut(workspace, on_two_ranks):
    run = on_two_ranks(
        DDP,
        """
        for _ in torch.utils.data.DataLoader(range(100 + rank)):
            model(batch).sum().backward()
        dist.barrier()
        """,
    )
    assert run.results == ["hang"]
    assert (
        f"rank 1 waits in DDP's forward (broadcast of buffers) at train.py:{workspace.line_of('train.py', 'backward')}"
        in run.only["message"]
    )
    assert "100 on rank 0, 101 on rank 1" in run.only["message"]


def test_drift_names_the_first_parameter(workspace, on_two_ranks):
    run = on_two_ranks(DDP, "\nbare[0](batch).sum().backward()\noptimizer.step()\n")
    assert where(run.only) == ("drift", 1, "train.py", workspace.line_of("train.py", "optimizer.step"))
    assert run.only["message"].startswith("`0.weight` differs between ranks 0 and 1 after optimizer step 1")
    assert run.only["rule"] == "bypassed-sync"
    assert run.status == 1


def test_drift_when_only_one_rank_steps(workspace, on_two_ranks):
    run = on_two_ranks(
        DDP,
        """
        for _ in range(2):
            model(batch).sum().backward()
            if rank == 0:
                optimizer.step()
        """,
    )
    assert where(run.only) == ("drift", 1, "train.py", workspace.line_of("train.py", "optimizer.step"))


def test_drift_without_an_optimizer(workspace, on_two_ranks):
    run = on_two_ranks(
        DDP,
        """
        for _ in range(2):
            model(batch).sum().backward()
            bare[0].bias.data -= 0.1 * rank
        """,
    )
    assert where(run.only) == ("drift", 1, "train.py", workspace.line_of("train.py", "backward"))
    assert run.only["message"].startswith("`0.bias` differs between ranks 0 and 1 at backward pass 2: it was changed")


def test_timeout_says_where_the_script_is(workspace):
    workspace.write("tränen.py", "import time\nwhile True: time.sleep(0.1)")
    run = workspace.run("--launch", "single", "--timeout", "2", "tränen.py")
    assert where(run.only) == ("timeout", 0, "tränen.py", 2)
    assert run.status == 2


def test_waiting_for_a_rank_that_still_works_is_no_hang(workspace, on_two_ranks):
    run = on_two_ranks("\ntime.sleep(600 * rank)\ndist.barrier()\n", timeout=3)
    assert where(run.only) == ("timeout", 1, "train.py", workspace.line_of("train.py", "sleep"))
    assert "rank 0 waits in barrier" in run.only["message"]


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("torch.cuda.CUDAGraph()", "torch.cuda.CUDAGraph"),
        ("torch.cuda.current_blas_handle()", "torch.cuda.current_blas_handle"),
        ("assert not torch.ones(1).cuda().cpu().neg().is_cuda", "which device a tensor is on"),
        ("import flash_attn", "flash_attn"),
        ("input('Overwrite?')", "`input()`"),
        ("with torch.autocast('cuda'): assert (torch.eye(1) @ torch.eye(1)).dtype == torch.half", "autocast"),
    ],
)
def test_unsupported_names_what_is_missing(workspace, on_two_ranks, source, named):
    run = on_two_ranks(f"if rank == 0:\n    {source}", start="sys.stdin = open(os.devnull)")
    assert where(run.only) == ("unsupported", 0, "train.py", workspace.line_of("train.py", source))
    assert named in run.only["message"]
    assert run.status == 2


def test_unsupported_when_the_script_counts_on_a_whole_pass(workspace, on_two_ranks):
    run = on_two_ranks("labels = torch.arange(100)\ntorch.cat(list(DataLoader(labels, batch_size=4))) == labels")
    assert (run.only["result"], run.only["line"]) == ("unsupported", workspace.line_of("train.py", "== labels"))
    assert "a whole pass over a DataLoader" in run.only["message"]


@pytest.mark.parametrize(("samples", "result"), [(100, "ok"), (1000, "unsupported")])
def test_a_trainers_predictions_can_be_set_against_the_labels(workspace, on_two_ranks, samples, result):
    workspace.write(
        "site-packages/trainer.py", "def predict(loader):\n    return [x for batch in loader for x in batch]"
    )
    run = on_two_ranks(
        f"""
        sys.path.append("site-packages")
        import trainer
        assert len(trainer.predict(DataLoader(range({samples}), 4))) == {samples}
        assert len(list(DataLoader(range({samples}), 4))) == 3
        """
    )
    assert run.results == [result]


@pytest.mark.parametrize(
    ("before_step", "cause", "rule"),
    [
        ("optimizer.param_groups[0]['lr'] += rank", "learning rates differ: [0.1] and [1.1]", "divergent-ranks"),
        ("bare[0].weight.grad += rank", "gradients were changed after DDP averaged them", None),
        ("bare[0].weight.data += rank", "state or the weights before the step differ", None),
    ],
)
def test_drift_names_its_likely_cause(on_two_ranks, before_step, cause, rule):
    launch = on_two_ranks(DDP, "model(batch).sum().backward()", before_step, "optimizer.step()").only
    assert (launch["result"], launch["rule"]) == ("drift", rule)
    assert cause in launch["message"]


def test_drift_of_a_parameter_that_is_unfrozen_after_the_wrap(on_two_ranks):
    run = on_two_ranks(
        """
        net = nn.Linear(2, 1).cuda()
        net.weight.requires_grad_(False)
        model = DDP(net).requires_grad_()
        model(torch.randn(4, 2).cuda()).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
        """
    )
    assert run.results == ["drift"]
    assert "frozen or missing when DDP wrapped the model" in run.only["message"]


@pytest.mark.parametrize(
    ("step", "result"), [("torch.optim.SGD(model.parameters(), 0.1).step()", "drift"), ("", "crash")]
)
def test_an_unused_parameter_is_named_with_the_remedy(on_two_ranks, step, result):
    run = on_two_ranks(
        f"""
        net = nn.Linear(2, 1)
        net.spare = nn.Parameter(torch.ones(1))
        model = DDP(net.cuda())
        for _ in range(2):
            model(torch.randn(4, 2).cuda()).sum().backward()
            {step}
        """
    )
    assert (run.only["result"], run.only["rule"]) == (result, "unused-parameters")
    assert "`spare`" in run.only["message"] and "`find_unused_parameters=True` to DDP" in run.only["message"]
