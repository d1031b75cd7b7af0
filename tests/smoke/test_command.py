"""The command line: what reaches the script, bad input, and what a person sees."""

import json
import os
import pty
import sys
import venv
from contextlib import suppress

import pytest

TELLS = "import json, os, sys\nprint(json.dumps([sys.argv[1:], __name__, sys.path[0], dict(os.environ)]))"


def test_everything_after_the_script_is_its_own(workspace):
    workspace.write("tools/tell.py", TELLS)
    words = ["--batches", "9", "--help", "-m", "--", "a b", "--log"]
    run = workspace.run("--launch", "ddp,single", "--ranks", "3", "tools/tell.py", *words, env={"RANK": "5"})
    assert [launch["launch"] for launch in run.launches] == ["ddp", "single"]
    *start, alone = json.loads(run.log("single"))
    assert start == [words, "__main__", str(workspace.root / "tools")]
    assert "RANK" not in alone and alone["WANDB_MODE"] == "offline"
    *start, third = json.loads(run.log("ddp-rank2"))
    assert start[0] == words
    assert (third["RANK"], third["WORLD_SIZE"], third["MASTER_ADDR"]) == ("2", "3", "127.0.0.1")


def test_a_module(workspace):
    workspace.write("package/__init__.py", "")
    workspace.write("package/tell.py", f"from . import __name__ as parent\n{TELLS}")
    run = workspace.run("--launch", "single", "-m", "package.tell", "--ranks", "1")
    assert json.loads(run.log("single"))[:3] == [["--ranks", "1"], "__main__", str(workspace.root)]


def test_the_users_own_sitecustomize_still_runs(workspace):
    workspace.write("site/sitecustomize.py", "print('customized')")
    workspace.write("train.py", "")
    run = workspace.run("--launch", "single", "train.py", env={"PYTHONPATH": str(workspace.root / "site")})
    assert run.log("single") == "customized\n"


@pytest.mark.parametrize(
    ("source", "result", "message"),
    [
        ("import sys\nsys.exit(0)", "ok", "ran to its end"),
        ("import sys\nraise SystemExit('no data')", "crash", "exited: no data"),
        ("import argparse\nargparse.ArgumentParser().error('bad')", "crash", "exited with status 2"),
        ("import sys; sys.excepthook = print\n1 / 0", "crash", "ZeroDivisionError: division by zero"),
        ("import sys\nx = = 1", "crash", "SyntaxError: invalid syntax"),
    ],
)
def test_ways_to_end(workspace, source, result, message):
    workspace.write("train.py", source)
    launch = workspace.run("--launch", "single", "train.py").only
    assert (launch["result"], launch["message"], launch["line"]) == (result, message, None if result == "ok" else 2)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["missing.py"], "missing.py: no such file"),
        (["."], "is a folder"),
        (["-m", "missing"], "no module named `missing`"),
        (["-m", "torch.distributed.run", "train.py"], "name the training script itself"),
        (["--launch", "single,fsdp", "train.py"], "'fsdp' is not one of single, dp, ddp"),
        (["--launch", "", "train.py"], "is not one of"),
        (["--ranks", "1", "train.py"], "--ranks"),
        (["--batches", "0", "train.py"], "--batches"),
        (["--timeout", "nan", "train.py"], "not a positive number"),
        (["--python", "./nothing", "train.py"], "is not an executable file"),
        (["--python", "false", "train.py"], "does not work as a Python interpreter"),
    ],
)
def test_bad_input(workspace, words, cause):
    workspace.write("train.py", "")
    run = workspace.show(*words)
    assert (run.status, run.stdout) == (2, "")
    assert cause in run.stderr


@pytest.mark.parametrize(
    ("torch_files", "cause"),
    [
        ({}, "torch is not installed"),
        ({"__init__.py": "", "version.py": "__version__ = '1.9.0'"}, "has torch 1.9"),
        ({"__init__.py": "raise OSError('libtorch.so is damaged')"}, "libtorch.so is damaged"),
    ],
)
def test_an_environment_without_a_usable_torch(workspace, torch_files, cause):
    venv.create(workspace.root / "bare", symlinks=True)
    for name, source in torch_files.items():
        workspace.write(f"bare/lib/python3.{sys.version_info.minor}/site-packages/torch/{name}", source)
    workspace.write("train.py", "import torch")
    run = workspace.show("--python", "bare/bin/python", "train.py")
    assert run.status == 2
    assert cause in run.stderr


def test_a_failure_shows_its_line_and_the_end_of_the_log(workspace):
    workspace.write("train.py", "for step in range(100):\n    print(f'step {step}.')\nopen('missing.yaml')")
    run = workspace.show("--launch", "single", "train.py")
    assert "crash[single] FileNotFoundError" in run.stdout
    assert "rank 0 at train.py:3\n    3 │ open('missing.yaml')" in run.stdout
    assert "step 99." in run.stdout and "step 1." not in run.stdout
    assert "runtime" not in run.log("single") and "ddpfix_enter" not in run.log("single")


def test_a_script_for_torchrun_alone_gets_a_hint(workspace):
    workspace.write("train.py", "import os\nos.environ['LOCAL_RANK']")
    assert "rehearse it with `--launch ddp`" in workspace.show("--launch", "single", "train.py").stdout


def test_a_crash_comes_with_the_finding_on_its_line(workspace):
    workspace.write(
        "train.py",
        """
        import torch

        class Net(torch.nn.Linear):
            stride = 32

        model = Net(1, 1).cuda()
        if torch.cuda.device_count() > 1:
            model = torch.nn.DataParallel(model)
        print(model.stride)
        """,
    )
    run = workspace.show("--launch", "single,dp", "train.py")
    assert "crash[dp] AttributeError" in run.stdout and "crash[single]" not in run.stdout
    assert "error[wrapped-attribute]" in run.stdout
    assert run.status == 1


def test_a_terminal_gets_a_live_table(workspace):
    workspace.write("train.py", "import time\ntime.sleep(0.5)")
    screen, terminal = pty.openpty()
    process = workspace.start("--launch", "single,dp", "train.py", stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    drawn = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            drawn += chunk
    os.close(screen)
    assert b"running" in drawn and b"waiting" in drawn
    assert [row.split()[:2] for row in process.communicate()[0].splitlines()] == [["single", "ok"], ["dp", "ok"]]
