import os
import re
import sys

import pytest
from cli.programs import READS, WRAP

COMMANDS = [["check"], ["apply", "--dry-run"], ["explain", "wrapped-attribute"]]
ESCAPE = re.compile(r"\x1b\[[\d;?]*\w")
COLOUR = re.compile(r"\x1b\[[\d;]*m")
HOSTILE = "[bold red]x[/] :smile: \x1b]0;title\x07 \u202e ::error::boom ##[error]boom"


@pytest.mark.parametrize("words", COMMANDS)
def test_colour_is_for_a_terminal_without_no_color(workspace, in_terminal, words):
    workspace.write({"train.py": READS})
    assert COLOUR.search(in_terminal(*words))
    assert not COLOUR.search(in_terminal(*words, NO_COLOR="1"))
    assert "\x1b" not in workspace.run(*words).stdout


@pytest.mark.parametrize("words", COMMANDS)
@pytest.mark.parametrize("width", [24, 50])
def test_a_narrow_terminal_loses_no_code(workspace, in_terminal, words, width):
    workspace.write({"train.py": WRAP + f"print('{'§' * 100}', model.stride)\n"})
    *lines, _summary = ESCAPE.sub("", in_terminal(*words, COLUMNS=str(width))).splitlines()
    assert max(map(len, lines)) <= width
    assert "".join(lines).count("§") == {"check": 100, "apply": 200, "explain": 0}[words[0]]


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_marks_stay_in_place_on_a_console_without_unicode(workspace, encoding):
    workspace.write({"模型.py": WRAP + "print('日本', model.stride)\n"})
    lines = workspace.run("check", env={"PYTHONIOENCODING": encoding}).stdout.splitlines()
    assert all(map(str.isascii, lines))
    assert lines[3].index("^") == lines[2].index("model.stride")
    assert workspace.run("apply", env={"PYTHONIOENCODING": encoding}).returncode == 0


@pytest.mark.parametrize(
    ("words", "status"), [(["check"], 1), (["check", "--format", "json"], 1), (["explain"], 0), (["apply"], 0)]
)
def test_a_closed_pipe_changes_nothing(workspace, words, status):
    workspace.write({"train.py": READS})
    reader, writer = os.pipe()
    os.close(reader)
    done = workspace.run(*words, stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr) == (status, "")
    assert ("unwrap" in workspace.read("train.py")) == (words == ["apply"])


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_output_that_cannot_be_written_is_an_error(workspace):
    workspace.write({"train.py": READS})
    with open("/dev/full", "w") as full:
        done = workspace.run("check", stdout=full)
    assert (done.returncode, done.stderr) == (2, "error: cannot write the output: no space left on device\n")


def test_a_long_run_shows_progress_only_in_a_terminal(workspace, in_terminal, tamper):
    workspace.write({"train.py": WRAP})
    tamper("""
        import time
        time.sleep(0.6)
        progress(3, 7)
    """)
    assert re.search(r"Analysing.*3/7 files", ESCAPE.sub("", in_terminal("check")))
    assert workspace.run("check").stderr == ""


@pytest.mark.parametrize(
    "words", [["check"], ["apply", "--dry-run"], *(["check", "--format", name] for name in ("json", "sarif", "github"))]
)
def test_source_text_and_file_names_stay_text(workspace, words):
    name = "::error::a\n::error::b\x1b[31m[red].py"
    workspace.write({name: WRAP + f"print(model.stride)  # {HOSTILE}\n", f"old{name}": "print 1"})
    done = workspace.run(*words)
    output = done.stdout + done.stderr
    assert not set(output) & set("\x1b\x07\u202e")
    assert "##[" not in output
    commands = [line for line in output.splitlines() if line.lstrip().startswith("::")]
    assert len(commands) == 2 * ("github" in words)
    assert all(line.startswith("::error title=ddpfix") for line in commands)
    assert "--format" in words or r"[bold red]x[/] :smile: \x1b]0;title\x07" in output


def test_a_patch_on_a_terminal_cannot_act_on_it(workspace, in_terminal):
    workspace.write({"train.py": WRAP + f"print(model.stride)  # {HOSTILE}\n"})
    shown = in_terminal("apply", "--dry-run", "--format", "diff", NO_COLOR="1")
    assert "+print(unwrap(model).stride)" in shown
    assert "\x1b]" not in shown


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
def test_a_file_name_that_is_not_utf8_is_shown_escaped(workspace):
    workspace.write({"\udcff.py": READS})
    assert r"\udcff.py" in workspace.run("check").stdout
    assert "%FF.py" in workspace.run("check", "--format", "sarif").stdout
    assert workspace.run("apply").returncode == 0


@pytest.mark.parametrize("columns", ["0", "1", "wide"])
def test_a_useless_width_loses_no_output(workspace, in_terminal, columns):
    workspace.write({"train.py": READS})
    assert "train.py" in workspace.run("check", env={"COLUMNS": columns}).stdout
    assert "train.py" in in_terminal("check", COLUMNS=columns)
