"""What users of other linters reach for."""

import json
import re
from pathlib import Path

import pytest
from cli.programs import READ_LINE, READS, TWO_RULES, WRAP
from click.testing import CliRunner

from ddpfix.cli.group import COMMANDS, ddpfix


def test_the_editor_task_of_the_docs_reads_the_concise_format(workspace):
    page = (Path(__file__).parents[2] / "docs" / "usage.md").read_text(encoding="utf-8")
    (task,) = json.loads(re.search(r"```json\n(.*?)```", page, re.DOTALL)[1])["tasks"]
    workspace.write({"src/train.py": READS})
    done = workspace.run(*task["command"].split()[1:])
    pattern = task["problemMatcher"]["pattern"]
    (match,) = (re.match(pattern["regexp"], line) for line in done.stdout.splitlines())
    fields = [match[pattern[name]] for name in ("file", "line", "column", "code")]
    assert (done.returncode, fields) == (1, ["src/train.py", str(READ_LINE), "7", "wrapped-attribute"])
    assert done.stderr.startswith("1 finding in 1 file.")


def test_statistics_put_the_commonest_rule_first(workspace):
    workspace.write({"a.py": TWO_RULES, "b.py": READS})
    done = workspace.run("check", "--statistics")
    assert (done.returncode, done.stdout) == (
        1,
        "2  wrapped-attribute  2 safe fixes\n1  assumed-wrapper    1 safe fix\n",
    )


def test_exit_zero_forgives_findings_but_not_errors(workspace):
    workspace.write({"train.py": READS, "old.py": "print 1\n"})
    assert workspace.run("check", "--exit-zero", "train.py").returncode == 0
    assert workspace.run("check", "--exit-zero").returncode == 2


def test_exclude_adds_to_the_setting(workspace):
    files = dict.fromkeys(["train.py", "old/a.py", "third/b.py"], READS)
    workspace.write(files | {"old/py2.py": "print 1\n", "pyproject.toml": '[tool.ddpfix]\nexclude = ["third/"]\n'})
    suggestion = workspace.run("check", "--exclude", "old/").stdout.split("`")[-2]
    assert workspace.run(*suggestion.split()[1:]).returncode == 0
    assert [name for name in files if workspace.read(name) != READS] == ["train.py"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["--exclude", "\\"], "in --exclude is not a valid pattern"),
        (["--statistics", "--format", "json"], "--statistics does not go with --format json"),
        (["--write-baseline", "--no-baseline"], "--write-baseline does not go with --no-baseline"),
    ],
)
def test_flags_that_make_no_sense_are_refused(workspace, words, complaint):
    done = workspace.run("check", *words)
    assert done.returncode == 2
    assert complaint in done.stderr


def test_a_comment_that_silences_nothing_gets_a_warning_if_its_rule_ran(workspace):
    used = "print(model.stride)  # ddpfix: ignore[wrapped-attribute, assumed-wrapper]\n"
    workspace.write({"a.py": WRAP + used, "b.py": "x = 1  # ddpfix: ignore\n", "c.py": "# ddpfix: ignore-file\n"})
    done = workspace.run("check", "--launch", "single")
    assert done.returncode == 0
    assert done.stderr.splitlines() == [
        f"warning: a.py:{READ_LINE}: `# ddpfix: ignore[assumed-wrapper]` silences nothing",
        "warning: b.py:1: `# ddpfix: ignore` silences nothing",
    ]
    assert workspace.run("check", "--select", "wrapped-attribute").stderr == ""


@pytest.mark.parametrize("words", [["check"], ["apply", "--dry-run"]])
def test_no_name_or_flag_breaks_at_80_columns(workspace, words):
    names = [f"a_long_name_{number}" for number in range(12)]
    call = f"print({', '.join(f'model.{name}.real' for name in names)}, '{'--some-flag ' * 12}')\n"
    workspace.write({"train.py": WRAP.replace("self.stride", " = ".join(f"self.{name}" for name in names)) + call})
    shown = workspace.run(*words, "--ignore", "assumed-wrapper,wrapped-probe", env={"COLUMNS": "80"}).stdout
    assert max(map(len, shown.splitlines())) <= 80
    assert all(line.count("`") % 2 == 0 for line in shown.splitlines())
    ours = {word for word in re.findall(r"[\w-]+", shown) if re.search(r"a_|_\d|long|some|flag", word)}
    assert ours == {*names, "--some-flag"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_breaks_no_flag_at_80_columns(command):
    shown = CliRunner().invoke(ddpfix, [command, "--help"], terminal_width=78).output  # click keeps a margin of 2
    assert "Usage:" in shown
    assert not re.search(r"[\w-]-$", shown, re.MULTILINE)
