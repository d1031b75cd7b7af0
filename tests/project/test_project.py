import hashlib
import subprocess
import sys

import pytest

from ddpfix.project import Project


@pytest.fixture
def load(workspace, monkeypatch):
    monkeypatch.chdir(workspace.root)

    def one(*paths):
        (project,) = Project.load(paths or ["."])
        return project

    return one


def names(project, paths):
    return sorted(path.relative_to(project.root).as_posix() for path in paths)


def test_links_are_further_names_of_one_file(workspace, load, tmp_path):
    workspace.write({"lib/net.py": "", "exp/train.py": "", "../away/deep/a.py": "", "../away/b.py": ""})
    workspace.write({"../images/class/stray.py": ""})
    links = {"net.py": "../lib/net.py", "parts": "../lib", "away": tmp_path / "away", "data": tmp_path / "images"}
    for name, target in links.items():
        (workspace.root / "exp" / name).symlink_to(target)
    project = load()
    assert names(project, project.files) == ["exp/away/b.py", "exp/away/deep/a.py", "exp/train.py", "lib/net.py"]
    assert names(project, project.chosen) == ["exp/train.py", "lib/net.py"]
    assert names(project, project.links) == ["exp/net.py", "exp/parts/net.py"]
    assert set(project.links.values()) == {workspace.root / "lib/net.py"}


def test_a_link_does_not_make_a_submodule_editable(workspace, load):
    workspace.write({".git/HEAD": "", "ext/.git": "gitdir: ../.git/modules/ext", "ext/net.py": ""})
    (workspace.root / "net.py").symlink_to("ext/net.py")
    assert load().chosen == set()
    assert load("net.py").chosen == {workspace.root / "ext/net.py"}


def test_clones_in_a_folder_that_is_no_repository_are_all_taken(workspace, load):
    workspace.write({"a/.git/HEAD": "", "a/a.py": "", "a/ext/.git/HEAD": "", "a/ext/b.py": ""})
    assert load().chosen == {workspace.root / "a/a.py"}


def test_a_home_folder_is_not_read_for_being_the_working_directory(workspace, load, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace.root))
    (workspace.root / "pyproject.toml").unlink()
    near = ["models/net.py", "train.py"]
    far = ["code/a/pkg/__init__.py", "code/a/pkg/net.py", "code/a/train.py", "code/b/train.py", "other/a.py"]
    workspace.write(dict.fromkeys([*near, *far, "other/pyproject.toml"], ""))
    assert load("code/a/pkg/net.py").root == workspace.root / "code/a"
    assert load("train.py").files == [workspace.root / name for name in near]
    assert len(load(".").files) == len(near + far)
    workspace.write({".git/HEAD": ""})
    assert load("other/a.py").root == workspace.root / "other"


def test_a_project_that_its_repository_ignores_is_seen_whole(workspace, load):
    workspace.write({".git/HEAD": "", ".gitignore": "try/", "try/pyproject.toml": "", "try/a.py": "", "try/b.py": ""})
    project = load("try/a.py")
    assert names(project, project.files) == ["try/a.py", "try/b.py"]


def test_launch_files_are_listed_and_read_as_text(workspace, load):
    wanted = ["Makefile", "README", "a.sbatch", "a.slurm", "conf/a.yaml", "conf/b.YML", "docs/a.rst", "go", "run.sh"]
    workspace.write(dict.fromkeys([*wanted, "LICENSE", "a.py", "a.json", "mine.sh", "out/a.yaml"], ""))
    workspace.write({".gitignore": "mine.sh\nout/", "go": "#!/bin/bash\n", "run.sh": b"\xef\xbb\xbfrun\r\n# \xe9\r\n"})
    (workspace.root / "gone.md").symlink_to("nowhere")
    project = load("a.py")
    assert names(project, project.launch_files) == sorted([*wanted, "gone.md"])
    assert project.launch_text(workspace.root / "run.sh") == "run\n# \ufffd\n"
    assert (project.launch_text(workspace.root / "gone.md"), project.errors) == ("", {})


def test_a_project_in_memory_has_launch_files_too(tmp_path):
    project = Project.from_texts(tmp_path, {"a.py": "", "run.sh": "torchrun a.py"})
    assert project.files == [tmp_path / "a.py"]
    assert list(map(project.launch_text, project.launch_files)) == ["torchrun a.py"]


def test_the_digest_is_of_the_bytes_that_are_analysed(workspace, load):
    workspace.write({"a.py": "a = 1\r\n"})
    project, path = load(), workspace.root / "a.py"
    assert project.digest(path) == hashlib.sha256(b"a = 1\r\n").hexdigest()
    workspace.write({"a.py": "a = 2\n"})
    assert project.text(path) == "a = 1\n"
    assert project.edited({path: "a = 3\n"}).digest(path) == hashlib.sha256(b"a = 3\r\n").hexdigest()


def test_which_paths_a_fix_may_edit_or_create(workspace, load):
    workspace.write(dict.fromkeys(["src/a.py", "src/gen_a.py", "src/pkg/a.py", "src/ext/a.py", "top.py"], ""))
    workspace.write({"pyproject.toml": '[tool.ddpfix]\nexclude = ["gen_*"]', ".gitignore": "local*"})
    workspace.write({"src/quiet.py": "# ddpfix: ignore-file", ".git/HEAD": "", "src/ext/.git": ""})
    project = load("src")
    allowed = ["src/a.py", "src/new.py", "src/pkg/new.py"]
    old = ["top.py", "src/gen_a.py", "src/quiet.py", "src/ext/a.py"]
    new = ["new.py", "src/gen_new.py", "src/local.py", "src/pkg.py", "src/ext/new.py", "src/no/new.py", "src/new.txt"]
    assert [name for name in allowed + old + new if project.may_edit(workspace.root / name)] == allowed
    assert not load("src/a.py").may_edit(workspace.root / "src/new.py")


def test_a_new_file_takes_the_line_ends_of_the_nearest_scripts(tmp_path):
    project = Project.from_texts(tmp_path, {"a.py": "a\n" * 9, "win/b.py": "b\r\n"})
    edited = project.edited({tmp_path / "new.py": "x\n", tmp_path / "win/new.py": "x\n"})
    assert [edited.raw(path) for path in sorted(edited.created)] == [b"x\n", b"x\r\n"]


def test_a_check_of_tracked_files_imports_no_library_that_it_does_not_need(workspace):
    workspace.write({"src/a.py": "a = 1\n", ".gitignore": "*.pt\n"})
    workspace.git("init")
    workspace.git("add", ".")
    command = [sys.executable, "-X", "importtime", "-m", "ddpfix", "check", "--format", "json"]
    lines = subprocess.run(command, cwd=workspace.root, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert imported & {"click", "libcst", "rich", "pathspec"} == {"click"}
