"""A script is started as its author starts it, and only in the launches that it is written for."""

import pytest

from ddpfix.smoke.interpreter import find_interpreter
from ddpfix.smoke.launch import Rehearsal
from ddpfix.smoke.plan import Plan

PARSER = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("{flag}", type=int, default=-1)
"""
STARTS = "def init_process_group(): pass\n"
"""Stands in for torch's where only `single` and `dp` matter, to save its import."""


@pytest.mark.parametrize(
    ("flag", "line", "expected"),
    [
        ("--local_rank", "", "rank"),
        ("--local-rank", "os.environ['LOCAL_RANK'] = '0'", "rank"),
        ("--local_rank", "os.getenv('LOCAL_RANK')", "-1"),
    ],
)
def test_the_rank_comes_as_a_flag_unless_the_script_reads_the_environment(on_two_ranks, flag, line, expected):
    check = f"assert parser.parse_args().local_rank == {expected}"
    run = on_two_ranks(PARSER.format(flag=flag), line, check, start="dist.init_process_group('gloo')")
    assert run.results == ["ok"], run.stdout


def test_the_flag_reaches_a_click_command(on_two_ranks):
    run = on_two_ranks(
        """
        import click

        @click.command()
        @click.option("--local_rank", default=-1)
        def main(local_rank):
            assert local_rank == rank

        main()
        """,
        start="dist.init_process_group('gloo')",
    )
    assert run.results == ["ok"], run.stdout


def test_a_launch_that_starts_no_group_is_a_fault(workspace, on_two_ranks):
    run = on_two_ranks(
        PARSER.format(flag="--world-size"),
        "args = parser.parse_args()\nif args.world_size > 1:\n    dist.init_process_group('nccl')",
        start="",
    )
    assert (run.only["result"], run.only["rule"], run.status) == ("fault", "launcher-mismatch", 1)
    assert run.only["line"] == workspace.line_of("train.py", "if args")
    assert "`--world-size`" in run.only["message"]


def test_a_script_for_torchrun_alone_on_two_nodes(workspace):
    workspace.write(
        "train.py",
        "import torch\ntorch.distributed.init_process_group('nccl')\nprint('of', torch.distributed.get_world_size())",
    )
    run = workspace.run("--nodes", "2", "train.py")
    assert (run.results, run.status) == (["skipped", "skipped", "ok"], 0)
    assert "needs a launcher" in run.launches[0]["message"]
    assert run.log("ddp-rank3").endswith("of 4\n")


def test_a_script_with_no_start_of_a_group(workspace):
    workspace.write("train.py", "print('trained')")
    run = workspace.show("train.py")
    assert [row.split()[:2] for row in run.stdout.splitlines()[:3]] == [
        ["single", "ok"],
        ["dp", "ok"],
        ["ddp", "skipped"],
    ]
    assert "no start of a process group" in run.stdout and run.status == 0


def test_a_script_that_spawns_its_ranks(workspace):
    workspace.write(
        "train.py",
        """
        import torch

        def main(rank, size):
            torch.distributed.init_process_group("nccl", "tcp://127.0.0.1:29500", rank=rank, world_size=size)

        size = torch.cuda.device_count()
        torch.multiprocessing.start_processes(main, (size,), size, start_method="fork")
        """,
    )
    run = workspace.run("train.py")
    assert run.results == ["ok", "ok", "skipped"]
    assert run.launches[2]["message"] == "the script starts its own ranks"


@pytest.mark.parametrize(
    ("source", "result"),
    [
        ("rank = int(os.environ['LOCAL_RANK'])\ninit_process_group()", "skipped"),
        ("os.getenv('RANK', 0)\nint(os.getenv('LOCAL_RANK'))\ninit_process_group()", "skipped"),
        ("if 'RANK' not in os.environ:\n    sys.exit('use torchrun')\ninit_process_group()", "skipped"),
        ("p = argparse.ArgumentParser()\np.add_argument('--local_rank', required=True)\np.parse_args()", "skipped"),
        ("if 'RANK' in os.environ:\n    init_process_group()\nprint(os.environ['RANK'])", "crash"),
        ("os.getenv('RANK')\nopen('missing')\ninit_process_group()", "crash"),
    ],
)
def test_single_is_skipped_only_if_the_script_always_needs_a_launcher(workspace, monkeypatch, source, result):
    workspace.write("train.py", f"import argparse, os, sys\n{STARTS}{source}")
    monkeypatch.chdir(workspace.root)
    plan = Plan("train.py", False, (), ("single",), ranks=2, batches=3, timeout=60, may_skip=True)
    rehearsal = Rehearsal(plan, find_interpreter(workspace.python, plan), workspace.temporary)
    assert rehearsal.run("single", lambda activity: None).verdict.result == result
