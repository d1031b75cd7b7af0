"""When a finding happens, what it does, and findings that share a cause."""

import json

import pytest
from cli.programs import READ_LINE, READS

BARRIER = """\
import os
import torch.distributed as dist
if "RANK" in os.environ:
    dist.init_process_group("gloo")
dist.barrier()
"""
THREE_READS = READS + "print(model.names)\nprint(model.stride + 1)\n"


def test_the_flag_replaces_the_setting(workspace):
    workspace.write({"t.py": BARRIER, "pyproject.toml": '[tool.ddpfix]\nlaunches = ["ddp"]\n'})
    assert workspace.run("apply").returncode == 0
    assert workspace.read("t.py") == BARRIER
    assert "`ddpfix apply --launch single,ddp`" in workspace.run("check", "--launch", "single,ddp").stdout


@pytest.mark.parametrize(
    ("setting", "words", "complaint"),
    [
        ('["dpp"]', [], "unknown launch 'dpp' in tool.ddpfix.launches"),
        ("[]", [], "tool.ddpfix.launches needs at least one of single, dp, ddp"),
        ('["dp"]', ["--launch", "singel"], "unknown launch 'singel' in --launch. Did you mean 'single'?"),
    ],
)
def test_a_wrong_launch_is_an_error(workspace, setting, words, complaint):
    workspace.write({"t.py": BARRIER, "pyproject.toml": f"[tool.ddpfix]\nlaunches = {setting}\n"})
    done = workspace.run("check", *words)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_findings_with_one_cause_are_one_in_the_terminal_and_several_in_json(workspace, tamper):
    workspace.write({"train.py": THREE_READS})
    tamper("""
        shared = dict(cause=Step(project.files[0], 2, "the root"), launches=("ddp",), options=("with `--a`", "on {b}"))
        first, second, third = (replace(finding, **shared) for finding in analysis.findings)
        analysis.findings[:] = replace(first, effect="hang"), replace(second, effect="hang"), replace(third, fix=None)
    """)
    shown = workspace.run("check").stdout
    assert shown.count("error[") == 1
    assert "fails in   ddp with `--a` and on {b}\n    ├ symptom    hang: " in shown
    assert "cause      train.py:2  the root" in shown
    assert f"also at    train.py:{READ_LINE + 1}:7" in shown
    assert shown.count("(crash in ddp with") == 1
    assert f"╰ advice     At train.py:{READ_LINE + 2}:7: " in shown

    findings = workspace.report()["findings"]
    assert [finding["effect"] for finding in findings] == ["hang", "hang", "crash"]
    assert findings[0]["options"] == ["with `--a`", "on {b}"]
    assert findings[0]["cause"] == {"path": "train.py", "line": 2, "note": "the root"}
    sarif = json.loads(workspace.run("check", "--format", "sarif").stdout)
    assert "on {{b}} (hang)" in sarif["runs"][0]["results"][0]["message"]["text"]


def test_findings_with_one_fix_are_one(workspace, tamper):
    workspace.write({"train.py": THREE_READS})
    tamper("""
        analysis.findings[:] = [replace(finding, cause=None) for finding in analysis.findings]
        analysis.findings[2] = replace(analysis.findings[2], fix=analysis.findings[0].fix)
    """)
    assert workspace.run("check").stdout.count("error[") == 2


@pytest.mark.parametrize(
    ("effect", "words", "sentence"),
    [
        ("hang", [], "The `dp` and `ddp` launches still fail."),
        ("crash", ["--dry-run", "--launch", "dp"], "The `dp` launch would still fail."),
        ("silent", [], "1 left. See"),
    ],
)
def test_apply_says_which_launches_still_fail(workspace, tamper, effect, words, sentence):
    workspace.write({"a.py": READS, "b.py": READS})
    tamper(f"""
        stays = dict(fix=None, effect={effect!r}, launches=("dp", "ddp"))
        analysis.findings[-1] = replace(analysis.findings[-1], **stays)
    """)
    assert sentence in workspace.run("apply", *words).stdout.splitlines()[-1]
