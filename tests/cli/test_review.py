import signal
import subprocess

import pytest
from cli.programs import READS, WRAP

THREE = WRAP + "".join(f"print({number}, model.stride)\n" for number in (1, 2, 3))
QUESTION = "Make this fix?"


@pytest.mark.parametrize(
    ("answers", "made", "questions"),
    [
        ("y\ny\ny\n", [1, 2, 3], 3),
        ("n\ny\nn\n", [2], 3),
        ("n\nn\nn\n", [], 3),
        ("n\na\n", [2, 3], 2),
        ("y\nq\ny\n", [1], 2),
        ("y\n", [1], 2),
        ("what\n\n YES \r\nq\n", [1], 4),
    ],
)
def test_the_accepted_fixes_are_made(workspace, answers, made, questions):
    workspace.write({"train.py": THREE})
    done = workspace.run("apply", "-i", input=answers)
    text = workspace.read("train.py")
    assert [number for number in (1, 2, 3) if f"print({number}, unwrap(model)" in text] == made
    assert text.count("def unwrap(") == bool(made)
    assert done.stdout.count(QUESTION) == questions
    assert done.returncode == (len(made) < 3)


def test_a_question_shows_the_reason_and_the_diff(workspace):
    workspace.write({"train.py": READS})
    (finding,) = workspace.report()["findings"]
    shown = workspace.run("apply", "-i", input="n\n").stdout.partition(QUESTION)[0]
    assert all(part in shown for part in (finding["message"], finding["advice"], "+ print(unwrap(model).stride)"))


def test_the_helper_goes_only_into_the_file_that_uses_it(workspace):
    workspace.write({"a.py": READS, "b.py": READS})
    workspace.run("apply", "-i", input="n\ny\n")
    assert workspace.read("a.py") == READS
    assert "def unwrap(" in workspace.read("b.py")


def test_fixes_that_share_an_edit_are_one_question(workspace, tamper):
    workspace.write({"train.py": THREE})
    tamper("""
        if len(analysis.findings) == 3:
            first, second, _ = analysis.findings
            analysis.findings[0] = replace(first, fix=Fix("safe", first.fix.edits + second.fix.edits))
    """)
    done = workspace.run("apply", "-i", input="y\nn\n")
    assert done.stdout.count(QUESTION) == 2
    assert workspace.read("train.py").count(" unwrap(model).stride") == 2


def test_ctrl_c_writes_nothing(workspace):
    workspace.write({"train.py": THREE})
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [*workspace.command, "apply", "-i"],
        cwd=workspace.root,
        env=workspace.environment(),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        **pipes,
    ) as process:
        process.stdin.write(b"y\n")
        process.stdin.flush()
        shown = b""
        while b"(2 of 3)" not in shown and (chunk := process.stdout.read1()):
            shown += chunk
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert b"Traceback" not in process.stderr.read()
    assert workspace.read("train.py") == THREE
