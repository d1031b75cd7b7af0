import os
import sys

import pytest
from cli.programs import ACROSS_FILES, READ_LINE, READS, WRAP

from ddpfix import __version__
from ddpfix.rules import NAMES


def test_a_finding_shows_its_place_launch_error_trace_and_fix(workspace):
    workspace.write({"train.py": READS})
    before = workspace.snapshot()
    done = workspace.run("check")
    lines = done.stdout.splitlines()
    assert (done.returncode, done.stderr) == (1, "")
    assert lines[0].startswith("error[wrapped-attribute] ")
    assert lines[1:4] == [
        f"    ╭─▶ train.py:{READ_LINE}:7",
        f" {READ_LINE} │ print(model.stride)",
        "    │       ━━━━━━━━━━━━",
    ]
    assert "fails in   dp" in lines[4]
    assert "AttributeError" in lines[5]
    assert f"train.py:{READ_LINE - 1}" in done.stdout
    assert "╰ safe fix" in done.stdout
    assert lines[-1] == "1 finding in 1 file. Fix 1 with `ddpfix apply`."
    assert workspace.snapshot() == before


def test_correct_code_gets_one_line(workspace):
    workspace.write({"train.py": WRAP, "other.py": ""})
    done = workspace.run("check")
    assert (done.returncode, done.stdout, done.stderr) == (0, "No findings in 2 files.\n", "")


def test_json_has_the_fields_of_the_contract_and_counts_characters(workspace):
    workspace.write({"src/train.py": WRAP + 'print("日本", model.stride)\n', "old.py": "print 1\n"})
    report = workspace.report("./src", "old.py")
    (finding,) = report["findings"]
    released = ["rule", "path", "line", "column", "message", "launches", "trace", "fix", "advice"]
    assert list(finding) == [*released, "effect", "options", "cause"]
    assert [finding[key] for key in ("path", "line", "column", "fix")] == ["src/train.py", READ_LINE, 13, "safe"]
    assert "dp" in finding["launches"]
    assert all(list(step) == ["path", "line", "note"] for step in finding["trace"])
    assert [(list(error), error["path"]) for error in report["errors"]] == [(["path", "message"], "old.py")]


def test_a_path_limits_the_report_but_not_the_analysis(workspace):
    workspace.write(ACROSS_FILES | {"old.py": "print 1\n"})
    assert workspace.found("show.py") == [("show.py", "wrapped-attribute")]
    assert workspace.report("train.py") == {"findings": [], "errors": []}


def test_paths_are_relative_to_the_working_directory(workspace):
    workspace.write({"train.py": READS, "docs/index.md": ""})
    assert workspace.found("..", cwd=workspace.root / "docs") == [("../train.py", "wrapped-attribute")]


def test_the_users_modules_are_never_imported(workspace):
    trap = "raise SystemExit('imported')\n"
    workspace.write({"train.py": READS + trap, "codemods/__init__.py": trap, "click.py": trap})
    assert workspace.run("apply", "--dry-run").returncode == 0
    on_the_path = os.pathsep.join(filter(None, [".", os.environ.get("PYTHONPATH")]))
    assert workspace.run("apply", env={"PYTHONPATH": on_the_path}).returncode == 0


@pytest.mark.parametrize("words", [["check"], ["--help"]])
def test_libcst_and_torch_are_not_imported(workspace, words):
    workspace.write({"train.py": READS + "type Alias = int\n"})
    workspace.command = (sys.executable, "-X", "importtime", "-m", "ddpfix")
    imported = {line.rpartition("|")[2].strip() for line in workspace.run(*words).stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"libcst", "torch"}


def test_version(workspace):
    assert workspace.run("--version").stdout == f"ddpfix {__version__}\n"


@pytest.mark.parametrize("words", [["chek"], ["check", "--format", "xml"], ["apply", "--format", "diff"]])
def test_wrong_usage_exits_2(workspace, words):
    done = workspace.run(*words)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Usage:" in done.stderr


def test_a_misspelled_command_gets_the_nearest(workspace):
    assert "unknown command 'chek'. Did you mean 'check'?" in workspace.run("chek").stderr
    assert "unknown command 'train.py'. Choose from check, apply" in workspace.run("train.py").stderr


def test_help_has_a_short_flag(workspace):
    assert workspace.run("apply", "-h").stdout.startswith("Usage: ddpfix apply")


def test_the_suggested_command_works_on_a_name_like_an_option(workspace):
    workspace.write({"-a.py": READS})
    suggestion = workspace.run("check", "--", "-a.py").stdout.split("`")[-2]
    assert workspace.run(*suggestion.split()[1:]).returncode == 0


def test_explain_lists_every_rule(workspace):
    assert [line.split()[0] for line in workspace.run("explain").stdout.splitlines()[:-2]] == list(NAMES)


def test_explain_shows_an_example_as_a_diff(workspace):
    done = workspace.run("explain", "wrapped-attribute")
    assert done.returncode == 0
    assert all(part in done.stdout for part in ("The fault", "The fix", "│ - ", "│ + "))


def test_explain_offers_the_nearest_rule(workspace):
    done = workspace.run("explain", "wraped-attribute")
    assert done.returncode == 2
    assert "Did you mean 'wrapped-attribute'?" in done.stderr


def test_limits_are_shown_only_on_request(workspace, tamper):
    workspace.write({"train.py": WRAP})
    tamper("analysis.limits.append('a loop ran out')")
    assert workspace.run("check").stderr == ""
    assert workspace.run("check", "--verbose").stderr == "limit: a loop ran out\n"


def test_a_failure_of_the_analysis_is_an_error_and_the_rest_is_reported(workspace, tamper):
    workspace.write({"train.py": READS, "a.py": ""})
    tamper("analysis.failures[project.files[0]] = 'it broke'")
    done = workspace.run("check")
    assert (done.returncode, done.stderr) == (2, "error: a.py: it broke\n")
    assert "wrapped-attribute" in done.stdout


def test_an_unexpected_exception_is_one_line(workspace, tamper):
    workspace.write({"train.py": READS})
    tamper("raise KeyError('lost')")
    done = workspace.run("check", expect_bug=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "bug in ddpfix: KeyError: 'lost'" in done.stderr
