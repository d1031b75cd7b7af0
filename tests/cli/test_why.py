"""`ddpfix why`."""

from __future__ import annotations

from pathlib import Path

import pytest

from ddpfix.analysis import explain_line
from ddpfix.flow.interp import statements
from ddpfix.project import Project
from ddpfix.report.why import lines_of

PROGRAM = """\
import argparse
import os
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--wrap", action="store_true")
args = parser.parse_args()


def show(model):
    print(model.out_features)
    try:
        print(model.in_features)
    except AttributeError:
        print(model.module.in_features, len(model.module.weight))


def unused(text):
    print(text)


model = torch.nn.Linear(4, 2)
if "RANK" in os.environ:
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model)
show(model)
"""


@pytest.fixture
def why(workspace):
    workspace.write({"train.py": PROGRAM, "broken.py": "def ("})
    return lambda place: workspace.run("why", place)


def test_it_shows_values_with_their_conditions_and_the_finding(why):
    text = why("train.py:11").stdout
    assert "From the script train.py:\n  called at train.py:26\n  reached always\n" in text
    assert "model is DistributedDataParallel(a Linear), wrapped at train.py:25, in ddp\n" in text
    assert "model is a Linear, in one process\n" in text
    assert "Finding: wrapped-attribute" in text


def test_it_names_the_exemption(why):
    text = why("train.py:13").stdout
    assert "exemption from wrapped-attribute" in text and "No finding." in text


def test_it_says_that_no_root_runs_a_line(why):
    assert "No root runs this line" in why("train.py:19").stdout


def test_it_lists_skipped_calls_as_verbose_does(workspace):
    recursion = "def deeper(model):\n    print(model.module)\n    deeper(model)\n"
    workspace.write({"t.py": f"import torch\n{recursion}deeper(torch.nn.DataParallel(torch.nn.Linear(1, 1)))\n"})
    assert "Skipped: deeper() at t.py:4, as recursion is followed 2 deep." in workspace.run("why", "t.py:4").stdout
    assert "t.py:4: deeper() was not followed: recursion" in workspace.run("check", "--verbose").stderr


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("train.py", "FILE:LINE"),
        ("train.py:99", "no statement"),
        ("none.py:1", "none.py"),
        ("broken.py:1", "broken.py"),
    ],
)
def test_a_bad_place_is_an_error_that_names_the_cause(why, place, cause):
    done = why(place)
    assert done.returncode == 2 and cause in done.stderr


def test_it_follows_a_script_past_a_suppressed_error(workspace):
    wraps = "model = torch.nn.DataParallel(torch.nn.Linear(1, 1))\nprint(model.stride)\n"
    workspace.write(
        {"t.py": "import contextlib, torch\nwith contextlib.suppress(KeyError):\n    print({}[1])\n" + wraps}
    )
    assert "reached always" in workspace.run("why", "t.py:5").stdout


def test_a_line_past_a_failure_of_the_analysis_is_not_called_dead(monkeypatch):
    def fail(state):
        raise KeyError("lost")

    monkeypatch.setattr(statements, "run_script", fail)
    project = Project.from_texts(Path.cwd(), {"train.py": PROGRAM})
    text = "\n".join(lines_of(*explain_line(project, Path.cwd() / "train.py", 26)))
    assert "never reached: ddpfix failed while analysing it (KeyError" in text
