import json
from pathlib import Path

import pytest
from cli.programs import READS, TWO_RULES, WRAP, notebook

from ddpfix import baseline
from ddpfix.project import InputError

NAME = ".ddpfix-baseline.json"
VERSION_1 = (Path(__file__).parent / "baseline-version-1.json").read_text()
"""As users have it in their repositories. Never edit it to make a test pass."""

SHOW = "class Report:\n    def show(self, net):\n        print(net.stride)\n        print(net.stride + 1)\n"
PROJECT = {"train.py": "from src.show import Report\n" + TWO_RULES + "Report().show(model)\n", "src/show.py": SHOW}


def entries(workspace):
    return {(entry.path, entry.rule): count for entry, count in baseline.read(workspace.root).items()}


def test_it_is_written_as_version_1(workspace):
    workspace.write(PROJECT)
    done = workspace.run("check", "--write-baseline", "..", cwd=workspace.root / "src")
    assert (done.returncode, done.stdout) == (0, f"Recorded 4 findings in ../{NAME}.\n")
    assert workspace.read(NAME) == VERSION_1
    assert set(workspace.snapshot()) == {*PROJECT, NAME, "pyproject.toml"}


def test_findings_stay_hidden_when_they_move_or_are_reformatted(workspace):
    moved = "\n\n" + SHOW.replace("net.stride + 1", "1 + (net\n            .stride)")
    workspace.write(PROJECT | {"src/show.py": moved, NAME: "\ufeff" + VERSION_1.replace("\n", "\r\n")})
    done = workspace.run("check")
    assert (done.returncode, done.stdout) == (0, "No findings in 2 files. The baseline holds 4 known findings.\n")
    assert len(workspace.found("--no-baseline")) == 4


def test_apply_fixes_only_the_new_finding_that_reads_like_the_old(workspace):
    workspace.write(PROJECT | {"src/show.py": SHOW + "        print(net.stride + 2)\n", NAME: VERSION_1})
    done = workspace.run("apply")
    assert done.returncode == 0
    assert "Fixed 1 finding in 2 files. The baseline holds 4 known findings." in done.stdout
    assert SHOW + "        print(unwrap(net).stride + 2)\n" in workspace.read("src/show.py")


def test_entries_that_are_no_longer_needed_are_counted_among_those_checked(workspace):
    workspace.write({"train.py": READS, NAME: VERSION_1})
    assert "holds 1 known finding. 3 baseline entries are no longer needed" in workspace.run("check").stdout
    assert "1 baseline entry is no longer" in workspace.run("check", "train.py", "--launch", "ddp").stdout


@pytest.mark.parametrize(
    ("words", "files", "dropped"),
    [
        (["train.py"], {}, ["assumed-wrapper"]),
        (["--select", "wrapped-attribute"], {}, ["src/show.py"]),
        (["--launch", "ddp"], {}, ["src/show.py", "assumed-wrapper"]),
        ([], {"src/show.py": "def broken(:\n"}, ["assumed-wrapper"]),
    ],
)
def test_writing_keeps_the_entries_that_it_did_not_check(workspace, words, files, dropped):
    workspace.write({"train.py": READS, NAME: VERSION_1} | files)
    before = entries(workspace)
    assert workspace.run("check", "--write-baseline", *words).returncode == (2 if files else 0)
    assert entries(workspace) == {key: count for key, count in before.items() if set(key).isdisjoint(dropped)}


def test_a_notebooks_entry_outlives_a_new_cell(workspace):
    workspace.write({"n.ipynb": notebook(WRAP, "print(model.stride)")})
    workspace.run("check", "--write-baseline")
    workspace.write({"n.ipynb": notebook("x = 1", WRAP, "print(model.stride)", "print(model.names)")})
    assert [finding["cell"] for finding in workspace.report()["findings"]] == [5]


def test_git_merges_changes_to_neighbouring_files(workspace):
    lines = VERSION_1.splitlines(keepends=True)
    ours, theirs = VERSION_1.replace('"count": 2', '"count": 1'), "".join(lines[:7] + lines[8:])
    workspace.write({"base": VERSION_1, NAME: ours, "theirs": theirs})
    workspace.git("merge-file", NAME, "base", "theirs")
    assert entries(workspace) == {("src/show.py", "wrapped-attribute"): 1, ("train.py", "wrapped-attribute"): 1}


@pytest.mark.parametrize("words", [["apply"], ["check", "--write-baseline"]])
def test_a_broken_file_stops_the_run_and_is_left_alone(workspace, words):
    workspace.write({"train.py": READS, NAME: "<<<<<<< HEAD\n"})
    before, done = workspace.snapshot(), workspace.run(*words)
    assert (done.returncode, workspace.snapshot()) == (2, before)
    assert f"{NAME}: not valid JSON" in done.stderr


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        ({"version": 2}, "has version 2, and this ddpfix reads version 1"),
        ([], "not a baseline"),
        ({"version": 1, "files": []}, "not a baseline"),
        ({"version": 1, "files": {"a.py": 3}}, "'a.py' needs a list of entries"),
        (json.loads(VERSION_1.replace('"count": 2', '"count": 0')), "'src/show.py' needs a list of entries"),
    ],
)
def test_a_file_of_another_shape_is_refused(tmp_path, document, complaint):
    (tmp_path / NAME).write_text(json.dumps(document))
    with pytest.raises(InputError, match=f"{NAME}: {complaint}"):
        baseline.read(tmp_path)
