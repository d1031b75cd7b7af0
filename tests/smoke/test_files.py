"""A rehearsal leaves the real files alone, and the script cannot tell."""

import os
import shutil
import subprocess

import pytest

from ddpfix.smoke import sandbox

TREES = 150

with sandbox.ruleset([]) as rules:
    needs_landlock = pytest.mark.skipif(rules is None, reason="this kernel has no Landlock")


def plant(folder):
    (folder / "runs/exp").mkdir(parents=True)
    for name in ("last.pt", "log.txt", "runs/last.pt", "runs/exp/last.pt", "runs/exp/log.txt"):
        (folder / name).write_text(f"real {name}")
    (folder / "latest").symlink_to("runs/exp")
    (folder / "best.pt").symlink_to("runs/exp/last.pt")


def fingerprint(folder):
    """Any change to an entry, even of its mode or its number of links, moves its ctime."""
    return {path: (path.lstat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def test_random_operations_answer_as_real_ones_do_and_change_nothing(workspace):
    workspace.copy("changes_files.py")
    for seed in range(TREES):
        plant(workspace.root / str(seed) / "data")
    twin = shutil.copytree(workspace.root, workspace.root.with_name("twin"), symlinks=True)
    real = subprocess.check_output([workspace.python, "changes_files.py", str(TREES)], cwd=twin, text=True)
    before = fingerprint(workspace.root)

    run = workspace.run("--launch", "single,dp", "changes_files.py", str(TREES))

    assert run.log("single").splitlines() == real.splitlines()
    assert run.log("dp").splitlines() == real.splitlines(), "the second launch saw what the first wrote"
    assert fingerprint(workspace.root) == before


def test_files_outside_the_project_are_safe_too(workspace):
    outside = workspace.root.with_name("checkpoints")
    plant(outside)
    (workspace.root / "shared").symlink_to(outside)
    before = fingerprint(outside)
    workspace.write(
        "clean.py",
        f"""
        import os, shutil
        open("shared/last.pt", "w").close()
        assert os.path.getsize({str(outside / "last.pt")!r}) == 0
        shutil.rmtree({str(outside)!r})
        assert not os.path.exists("shared")
        """,
    )
    assert workspace.run("--launch", "single", "clean.py").results == ["ok"]
    assert fingerprint(outside) == before


def test_an_error_names_the_path_that_the_script_gave(workspace):
    workspace.write("save.py", "import os\nos.mkdir('out')\nopen('out/missing/last.pt', 'w')")
    launch = workspace.run("--launch", "single", "save.py").only
    assert launch["result"] == "crash"
    assert launch["message"] == "FileNotFoundError: [Errno 2] No such file or directory: 'out/missing/last.pt'"


def test_a_shell_that_cannot_see_a_written_file_is_not_the_scripts_fault(workspace):
    workspace.write(
        "pack.py",
        """
        import subprocess
        open("metrics.csv", "w").close()
        subprocess.run("cat metrics.csv", shell=True, check=True)
        """,
    )
    launch = workspace.run("--launch", "single", "pack.py").only
    assert launch["result"] == "unsupported"
    assert "metrics.csv" in launch["message"]


@needs_landlock
def test_other_programs_and_native_code_cannot_harm_real_files(workspace):
    plant(workspace.root / "out")
    before = fingerprint(workspace.root / "out")
    workspace.write(
        "clean.py",
        """
        import ctypes, os, subprocess, sys
        os.system("rm -rf out; mv out/runs old; echo new > out/log.txt; cp clean.py out/last.pt; touch out/new")
        subprocess.run([sys.executable, "-I", "-c", "import os; os.truncate('out/last.pt', 0)"])
        ctypes.CDLL(None).fopen(b"out/best.pt", b"w")
        subprocess.run('echo own > "$TMPDIR/note" 2> /dev/null', shell=True, check=True)
        """,
    )
    assert workspace.run("--launch", "single", "clean.py").results == ["ok"]
    assert fingerprint(workspace.root / "out") == before


@needs_landlock
@pytest.mark.parametrize(
    ("source", "result", "words"),
    [
        ("os.system('rm -r out'); os.mkdir('out')", "unsupported", "another program to change the real files"),
        ("subprocess.run(['rm', '-r', 'out'], check=True)", "unsupported", "rm: "),
        ("subprocess.run('rm -r out', shell=True, check=True, capture_output=True)", "unsupported", "rm: "),
        ("os.system('rm -r out'); open('typo.yaml')", "crash", "hint: A rehearsal keeps other programs"),
        ("subprocess.run(['./out/log.txt'])", "crash", "PermissionError"),
    ],
)
def test_a_refused_write_is_not_the_scripts_fault(workspace, source, result, words):
    plant(workspace.root / "out")
    workspace.write("clean.py", f"import os, subprocess\n{source}")
    launch = workspace.run("--launch", "single", "clean.py", env={"LC_ALL": "C"}).only
    assert (launch["result"], launch["line"]) == (result, 2)
    assert words in launch["message"]


def test_only_the_logs_are_left(workspace):
    workspace.write("helper.py", "import tempfile\ntempfile.mkdtemp()")
    workspace.write("main.py", "import helper")
    assert workspace.run("--launch", "single", "main.py").results == ["ok"]
    assert [path.name for path in workspace.temporary.glob("*/*")] == ["single.log"]
    assert sorted(os.listdir(workspace.root)) == ["helper.py", "main.py", "pyproject.toml"]
