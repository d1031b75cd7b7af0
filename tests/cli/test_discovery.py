import os
import sys

import pytest
from cli.programs import ACROSS_FILES, READS


def paths(workspace, *words, **options):
    return [path for path, _ in workspace.found(*words, **options)]


def test_gitignore_is_obeyed_at_every_level(workspace):
    names = ["a.py", "a_gen.py", "build/b.py", "src/build/c.py", "src/keep_gen.py", "src/local.py", "private.py"]
    ignores = {".gitignore": "/build/\n*_gen.py\n!\n", "src/.gitignore": "!keep_gen.py\r\nlocal.py\r\n"}
    workspace.write(dict.fromkeys(names, READS) | ignores | {".git/info/exclude": "private.py"})
    assert paths(workspace) == ["a.py", "src/build/c.py", "src/keep_gen.py"]
    assert paths(workspace, "src") == ["src/build/c.py", "src/keep_gen.py"]


def test_an_ignored_path_is_taken_when_it_is_named(workspace):
    workspace.write({"build/a.py": READS, "b.py": READS, "train": READS, ".gitignore": "build\nb.py\n"})
    assert paths(workspace, ".", "build", "b.py", "train") == ["b.py", "build/a.py", "train"]


def test_environments_are_skipped_whatever_their_name(workspace):
    marks = {"mine/pyvenv.cfg": "", "conda/conda-meta/history": ""}
    workspace.write(dict.fromkeys(["mine/a.py", "conda/a.py", "lib/site-packages/a.py", "env/a.py"], READS) | marks)
    assert paths(workspace) == ["env/a.py"]


def test_link_loops_end_and_a_file_counts_once(workspace):
    workspace.write({"src/train.py": READS})
    (workspace.root / "src/loop").symlink_to("..")
    (workspace.root / "alias.py").symlink_to("src/train.py")
    assert paths(workspace) == paths(workspace, "alias.py") == ["src/train.py"]
    assert paths(workspace, "src/loop") == ["src/loop/src/train.py"]


def test_a_pipe_is_named_and_never_opened(workspace):
    for name in ("pipe.py", "pipe", "pipe.sh", ".gitignore"):
        os.mkfifo(workspace.root / name)
    assert workspace.run("check").stderr == "error: pipe.py: is not a regular file\n"


def test_a_dangling_link_is_a_warning(workspace):
    workspace.write({"a.py": "", "pyproject.toml": '[tool.ddpfix]\nexclude = ["old.py"]'})
    for name, target in {"self.py": "self.py", "gone.py": "nowhere", "old.py": "nowhere", "data": "nowhere"}.items():
        (workspace.root / name).symlink_to(target)
    done = workspace.run("check")
    assert done.returncode == 0
    assert done.stderr.splitlines() == [
        "warning: gone.py: is a link to nowhere, which leads to no file",
        "warning: self.py: is a link to self.py, which leads to no file",
    ]


@pytest.mark.parametrize(("link", "target", "module"), [("show.py", "lib/show.py", "show"), ("a", "lib", "a.show")])
def test_a_link_is_followed_under_the_name_that_is_imported(workspace, link, target, module):
    train = ACROSS_FILES["train.py"].replace("from show", f"from {module}")
    workspace.write({"lib/show.py": ACROSS_FILES["show.py"], "old/show.py": "", "exp/train.py": train})
    (workspace.root / "exp" / link).symlink_to(f"../{target}")
    assert paths(workspace) == ["lib/show.py"]


def test_a_file_with_a_python_shebang_is_a_script(workspace):
    heads = {"bin/train": "/usr/bin/env python3", "job.sbatch": "/opt/bin/python -u", "run": "/bin/sh"}
    workspace.write({name: f"#!{head}\n{READS}" for name, head in heads.items()} | {"NOTES": READS})
    assert paths(workspace) == ["bin/train", "job.sbatch"]
    assert workspace.run("apply").returncode == 0
    assert workspace.read("bin/train").startswith("#!/usr/bin/env python3\nimport torch\n")


def test_a_tracked_file_counts_though_it_is_ignored(workspace):
    workspace.write(dict.fromkeys(["models/kept.py", "models/local.py"], READS) | {".gitignore": "models/\n"})
    workspace.git("init")
    workspace.git("add", "-f", "models/kept.py")
    workspace.git("config", "core.fsmonitor", "touch ran")
    assert paths(workspace, env={"GIT_INDEX_FILE": "another"}) == ["models/kept.py"]
    assert not (workspace.root / "ran").exists()
    assert paths(workspace, env={"PATH": ""}) == []


def test_copies_and_other_repositories_are_left_alone_unless_they_are_named(workspace):
    workspace.write({"train.py": READS, ".gitmodules": '[submodule "b"]\n\tpath = ext/exported\n'})
    workspace.git("init")
    workspace.git("add", ".")
    workspace.git("commit", "-m", "Start")
    workspace.git("worktree", "add", "trees/next")
    workspace.git("init", "ext/clone")
    folders = ["build/lib", "ext/clone", "ext/exported", "logs/wandb/run-1-a/files/code", "trees/next"]
    others = [f"{folder}/train.py" for folder in folders]
    workspace.write(dict.fromkeys([*others, "loggers/wandb/train.py"], READS))
    assert paths(workspace) == ["loggers/wandb/train.py", "train.py"]
    assert sorted(paths(workspace, *folders)) == others
    assert paths(workspace, ".", *folders) == sorted([*others, "loggers/wandb/train.py", "train.py"])
    assert workspace.run("apply").returncode == 0
    assert {workspace.read(name) for name in others} == {READS}


def test_a_submodule_is_read_for_what_it_does_to_the_project(workspace):
    workspace.write({"show.py": ACROSS_FILES["show.py"], "ext/train.py": ACROSS_FILES["train.py"]})
    workspace.write({".git/HEAD": "", "ext/.git": "gitdir: ../.git/modules/ext\n"})
    assert paths(workspace) == ["show.py"]


def test_a_repository_is_one_project_and_the_nearest_settings_count(workspace):
    outer = '[tool.ddpfix]\nignore = ["wrapped-attribute"]\nexclude = ["libs/old.py"]\n'
    workspace.write({".git/HEAD": "", "pyproject.toml": outer, "libs/pyproject.toml": "", "libs/old.py": READS})
    workspace.write({"libs/show.py": ACROSS_FILES["show.py"], "app/train.py": ACROSS_FILES["train.py"]})
    assert paths(workspace) == []
    assert paths(workspace, "libs") == ["libs/show.py"]
    assert paths(workspace, cwd=workspace.root / "libs") == ["show.py"]


def test_a_missing_path_is_an_error(workspace):
    done = workspace.run("check", "nowhere")
    assert (done.returncode, done.stderr) == (2, "error: nowhere: no such file or directory\n")


def test_a_folder_without_python_says_so(workspace):
    workspace.write({"data/a.csv": "", "train.py": READS})
    done = workspace.run("check", "data")
    assert (done.returncode, done.stderr) == (0, "warning: no Python files or notebooks in data\n")


def test_without_a_marker_the_project_is_the_working_directory_or_the_paths_folder(workspace, tmp_path):
    workspace.write({f"src/{name}": text for name, text in ACROSS_FILES.items()})
    (workspace.root / "pyproject.toml").unlink()
    (tmp_path / "away").mkdir()
    assert paths(workspace, "src/show.py") == ["src/show.py"]
    assert paths(workspace, "../project/src/show.py", cwd=tmp_path / "away") == ["../project/src/show.py"]


def test_each_project_has_its_own_configuration(workspace):
    quiet = '[tool.ddpfix]\nignore = ["wrapped-attribute"]\n'
    workspace.write({"a/train.py": READS, "a/pyproject.toml": quiet, "b/train.py": READS, "b/pyproject.toml": ""})
    assert paths(workspace, "a", "b") == ["b/train.py"]


def test_a_working_directory_that_is_gone_is_named(workspace):
    gone = workspace.root / "gone"
    gone.mkdir()
    workspace.command = (sys.executable, "-c", "import os, ddpfix.cli; os.rmdir(os.getcwd()); ddpfix.cli.main()")
    done = workspace.run("check", cwd=gone)
    assert (done.returncode, done.stderr) == (2, "error: the working directory no longer exists\n")
