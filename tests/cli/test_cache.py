"""The cache changes no result, and what goes wrong with it costs only time."""

from __future__ import annotations

import os
import random
import subprocess
import time

import pytest

from ddpfix.analysis import analyse
from ddpfix.driver import plain_data
from ddpfix.driver.worker import Worker
from ddpfix.project import Project
from ddpfix.rules import NAMES

WRAP = "import torch\nfrom {} import show\nshow(torch.nn.{}(torch.nn.Linear(1, 1)))\n"
LOOP = """\
import torch
from torch.utils.data import DataLoader, DistributedSampler
import hooks.log
torch.distributed.init_process_group()
loader = DataLoader([], sampler=DistributedSampler([]))
for epoch in range(2):
    for batch in loader:
        batch.backward()
"""
VERSIONS = {
    "lib.py": ["def show(net):\n    print(net.names)\n", "def show(net):\n    print(net.training)\n", "def ("],
    "relay.py": ["from lib import show\n", "def show(net):\n    print(net.bias)\n"],
    "a.py": [
        WRAP.format("lib", "DataParallel"),
        WRAP.format("lib", "Sequential"),
        WRAP.format("relay", "DataParallel"),
    ],
    "maker.py": ["import torch\ndef wrap(net):\n    return torch.nn.DataParallel(net)\n", "wrap = print\n"],
    "b.py": ["from maker import wrap\nprint(wrap(input()).names)\n"],
    "loop.py": [LOOP, LOOP.replace("import hooks.log\n", "")],
    "hooks/log.py": ["x = 1\n"],
    "hooks/epochs.py": ["def before(loader, epoch):\n    loader.sampler.set_epoch(epoch)\n", "y = 1\n"],
    "save.py": ["import torch\ntorch.save(torch.nn.DataParallel(torch.nn.Linear(1, 1)).state_dict(), 'w.pt')\n", ""],
    "load.py": ["import torch\ntorch.nn.Linear(1, 1).load_state_dict(torch.load('w.pt'))\n", ""],
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def cached(workspace, folder):
    workspace.write({name: versions[0] for name, versions in VERSIONS.items()})
    return {"DDPFIX_NO_CACHE": "", "XDG_CACHE_HOME": str(folder)}


def outcome(path, uses_cache):
    (project,) = Project.load([path], NAMES)
    findings = analyse(project, NAMES, uses_cache=uses_cache).findings
    return [finding for finding in findings if project.covers(finding.path)], project.errors


def stored(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


@pytest.mark.parametrize("seed", range(3))
def test_after_edits_additions_and_removals_it_gives_what_no_cache_does(workspace, cached, seed):
    chance, seen = random.Random(seed), set()
    for _ in range(20):
        name = chance.choice(sorted(VERSIONS))
        if chance.random() < 0.15:
            (workspace.root / name).unlink(missing_ok=True)
        else:
            workspace.write({name: chance.choice(VERSIONS[name])})
        path = chance.choice([workspace.root, chance.choice(sorted(workspace.root.rglob("*.py")))])
        findings, errors = outcome(path, uses_cache=True)
        assert (findings, errors) == outcome(path, uses_cache=False)
        assert findings == [one for one in outcome(workspace.root, False)[0] if one.path.is_relative_to(path)]
        seen.add(tuple(findings))
    assert len(seen) > 3


def test_only_the_roots_that_an_edit_or_a_path_bears_on_are_run(workspace, cached, monkeypatch):
    ran, run = [], Worker.run
    monkeypatch.setattr(Worker, "run", lambda self, entry: ran.append(entry.path.name) or run(self, entry))

    def roots(path, uses_cache=True):
        ran.clear()
        outcome(path, uses_cache)
        return set(ran)

    assert {"a.py", "loop.py"} <= roots(workspace.root)
    assert roots(workspace.root) == set()
    workspace.write({"lib.py": VERSIONS["lib.py"][1]})
    assert roots(workspace.root) == {"a.py", "lib.py"}
    assert roots(workspace.root / "lib.py", uses_cache=False) == {"a.py", "lib.py", "relay.py"}


def test_a_path_is_checked_with_the_wrapper_that_it_only_imports(workspace, cached):
    findings, _ = outcome(workspace.root / "b.py", uses_cache=False)
    assert [(finding.rule, finding.span.line) for finding in findings] == [("wrapped-attribute", 2)]


def test_a_damaged_or_unwritable_cache_only_costs_time(workspace, cached, folder):
    before, right = workspace.snapshot(), workspace.report()
    assert not folder.exists()
    assert workspace.report(env=cached) == right and workspace.snapshot() == before
    for path in stored(folder):
        path.write_bytes(path.read_bytes().replace(b"names", b"other"))
    assert stored(folder) and workspace.report(env=cached) == right
    assert workspace.report(env=cached | {"XDG_CACHE_HOME": str(workspace.root / "lib.py")}) == right


def test_no_cache_leaves_nothing_behind(workspace, cached, folder):
    assert workspace.found("--no-cache", env=cached) and not folder.exists()


def test_two_runs_at_once_agree(workspace, cached):
    command, options = [*workspace.command, "check", "--format", "json"], {"cwd": workspace.root, "stdout": -1}
    runs = [subprocess.Popen(command, env=workspace.environment(**cached), **options) for _ in range(2)]
    first, second = (run.communicate()[0].decode() for run in runs)
    assert first == second == workspace.run("check", "--format", "json", env=cached).stdout


def test_old_files_are_dropped(workspace, cached, folder):
    outcome(workspace.root, uses_cache=True)
    old = stored(folder)[0].with_name("old.roots")
    old.touch()
    os.utime(old, (time.time() - 40 * 86400,) * 2)
    workspace.write({"lib.py": ""})
    outcome(workspace.root, uses_cache=True)
    assert not old.exists() and len(stored(folder)) == 2


@pytest.mark.parametrize("name", ["os:system", "ddpfix.driver.cache:_write", "ddpfix.driver.cache:Cache"])
def test_nothing_but_records_is_built_from_a_cache_file(name):
    with pytest.raises(TypeError, match="not plain data"):
        plain_data.decode([name, "true"])
