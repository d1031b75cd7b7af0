"""Roots stand alone, relevance follows from data, and processes change no result."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from ddpfix.analysis import analyse
from ddpfix.driver import pool
from ddpfix.driver.worker import Worker
from ddpfix.flow.domain.limits import Limits
from ddpfix.project import Project
from ddpfix.rules import NAMES

ENGINE = """\
import torch


def train(config):
    model = torch.nn.DataParallel(torch.nn.Linear(1, 1))
    print(config)
    print(config)
    print(config)
    print(config)
    print(model.in_features)
"""
SCRIPTS = {f"run_{n}.py": f"from engine import train\ntrain({n})\n" for n in range(5)}


def analysed(files, **limits):
    return analyse(Project.from_texts(Path("/project"), files), NAMES, limits=Limits(**limits))


def test_a_long_call_that_many_scripts_make_is_followed_once(monkeypatch):
    results, run = [], Worker.run
    monkeypatch.setattr(Worker, "run", lambda self, entry: results.append(run(self, entry)) or results[-1])
    analysis = analysed({"engine.py": ENGINE, **SCRIPTS}, long_call=5)
    assert [(finding.path.name, finding.span.line) for finding in analysis.findings] == [("engine.py", 10)]
    assert sum(bool(result.visited) for result in results) == 1
    assert sum("another root follows it" in limit for limit in analysis.limits) == 4


def test_a_long_call_that_few_scripts_make_is_followed_from_each():
    analysis = analysed({"engine.py": ENGINE, **SCRIPTS}, long_call=5, many_scripts=6)
    assert len(analysis.findings) == 1 and not analysis.limits


def test_processes_give_what_one_process_does(monkeypatch):
    files = {"engine.py": ENGINE, "other.py": ENGINE.replace("in_features", "bias"), **SCRIPTS}
    alone = analysed(files)
    monkeypatch.setattr(pool, "_WORTH_A_POOL", 0)
    assert analysed(files) == alone and len(alone.findings) == 2


def test_one_entry_of_data_adds_a_wrapper(tmp_path):
    code = "from acme import Spread as S\n\ndef f(net):\n    a = 1\n    b = 2\n    print(S(net).stride, a, b)\n"
    (tmp_path / "train.py").write_text(code)
    entry = "libraries.MEANINGS['acme:Spread'] = libraries.schema.Wrapper('Spread', replicates=True)"

    def status(setup):
        program = f"from ddpfix import libraries; {setup}; from ddpfix.cli import main; main()"
        return subprocess.run([sys.executable, "-c", program, "check", "--no-cache", tmp_path], capture_output=True)

    assert status("pass").returncode == 0
    assert b"has no `stride`" in status(entry).stdout
