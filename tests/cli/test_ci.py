import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
from cli.programs import ACROSS_FILES, READ_LINE, READS, WRAP, notebook

from ddpfix.rules import NAMES

CHECKOUT = Path(__file__).parents[2]


def test_sarif_is_valid_and_has_the_trace_as_a_code_flow(workspace):
    workspace.write(ACROSS_FILES | {"z é.ipynb": notebook(READS), "old.py": "print 1"})
    log = json.loads(workspace.run("check", "--format", "sarif").stdout)
    jsonschema.validate(log, json.loads((Path(__file__).parent / "sarif/sarif-schema-2.1.0.json").read_bytes()))
    (run,) = log["runs"]
    script, in_notebook = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == list(NAMES)
    region = script["locations"][0]["physicalLocation"]["region"]
    assert region == {"startLine": 2, "endLine": 2, "startColumn": 11, "endColumn": 21}
    steps = [step["location"]["physicalLocation"] for step in script["codeFlows"][0]["threadFlows"][0]["locations"]]
    assert [steps[index]["artifactLocation"]["uri"] for index in (0, -1)] == ["train.py", "show.py"]
    assert in_notebook["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "z%20%C3%A9.ipynb"
    assert run["invocations"][0]["executionSuccessful"] is False


def test_github_gets_one_annotation_for_each_finding(workspace):
    workspace.write({"a,b%.py": READS})
    done = workspace.run("check", "--format", "github")
    (line,) = done.stdout.splitlines()
    place = f"file=a%2Cb%25.py,line={READ_LINE},endLine={READ_LINE},col=7,endColumn=19"
    assert line.startswith(f"::error title=ddpfix (wrapped-attribute),{place}::")
    assert "%0ASafe fix: " in line
    assert done.returncode == 1


def test_the_pre_commit_hooks_see_a_change_in_one_file_break_another(workspace, tmp_path):
    """pre-commit installs a copy of this checkout with pip, as it would a release."""
    release = type(workspace)(tmp_path / "release")
    for package in ("ddpfix", "codemods"):
        shutil.copytree(CHECKOUT / package, release.root / package, ignore=shutil.ignore_patterns("__pycache__"))
    release.write(
        {name: (CHECKOUT / name).read_bytes() for name in ("pyproject.toml", "README.md", ".pre-commit-hooks.yaml")}
    )
    hooks = [{"repo": str(release.root), "rev": "v1", "hooks": [{"id": "ddpfix-check"}, {"id": "ddpfix-apply"}]}]
    workspace.write(ACROSS_FILES | {"train.py": WRAP, ".pre-commit-config.yaml": json.dumps({"repos": hooks})})
    for repository in (release, workspace):
        for words in (["init"], ["add", "."], ["commit", "-m", "Start"], ["tag", "v1"]):
            repository.git(*words)
    workspace.write(ACROSS_FILES)
    workspace.git("add", "train.py")

    def pre_commit(hook):
        env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
        env["PRE_COMMIT_HOME"] = str(tmp_path / "cache")
        command = [sys.executable, "-m", "pre_commit", "run", hook]
        return subprocess.run(command, cwd=workspace.root, env=env, capture_output=True, text=True)

    checked = pre_commit("ddpfix-check")
    assert checked.returncode == 1
    assert "show.py:2:11" in checked.stdout
    assert "files were modified" in pre_commit("ddpfix-apply").stdout
    workspace.git("add", "show.py")
    assert pre_commit("ddpfix-check").returncode == 0
