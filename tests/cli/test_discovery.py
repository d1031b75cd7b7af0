import os
import sys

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


def test_what_is_not_a_readable_file_is_named(workspace):
    (workspace.root / "self.py").symlink_to("self.py")
    (workspace.root / "gone.py").symlink_to("nowhere")
    os.mkfifo(workspace.root / "pipe.py")
    assert workspace.run("check").stderr.splitlines() == [
        "error: gone.py: cannot be read: no such file or directory",
        "error: pipe.py: is not a regular file",
        "error: self.py: cannot be read: too many levels of symbolic links",
    ]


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
