"""`logs/` has what the scripts in `logs/project` printed under torch 2.13, with the paths of a cluster put in."""

import gzip
import io
import json
import re
import subprocess
import sys
import tracemalloc
from itertools import zip_longest
from pathlib import Path

import pytest
from cli.programs import READ_LINE, READS

from codemods.edits import Span
from ddpfix.diagnose.errors import KNOWN_ERRORS, known_error
from ddpfix.diagnose.log import lines_of_interest
from ddpfix.diagnose.matching import diagnose_job
from ddpfix.diagnose.parsing import read_job
from ddpfix.findings import Finding, Step
from ddpfix.project import Project
from ddpfix.rules import NAMES

LOGS = {path.stem: path.read_text(encoding="utf-8") for path in (Path(__file__).parent / "logs").glob("*.txt")}
SCRIPTS = {path.name: path.read_text() for path in (Path(__file__).parent / "logs" / "project").glob("*.py")}
ROOT = Path("/checkout")
NO_STRIDE = "AttributeError: 'DistributedDataParallel' object has no attribute 'stride'"
PROGRESS = "\r\x1b[32mepoch 3\x1b[0m  42%|████▏     | 42/100, MeanSquaredError: 0.31"


def job_of(log):
    return read_job(lines_of_interest(io.BytesIO(log.encode())))


def diagnosis_of(log, findings=(), files=SCRIPTS):
    return diagnose_job(job_of(log), Project.from_texts(ROOT, files), findings)


def finding(rule, name, line, message="", symptom="", trace=()):
    steps = tuple(Step(ROOT / path, number, "") for path, number in trace)
    return Finding(rule, ROOT / name, Span(line, 0, line, 1), message, ("ddp",), symptom, steps, "")


def traceback(message, *frames, header="Traceback (most recent call last):"):
    lines = (f'  File "{path}", line {line}, in {function}\n    {code}\n' for path, line, function, code in frames)
    return f"{header}\n{''.join(lines)}{message}\n"


def prefixed(prefix, log):
    return "".join(prefix + line for line in log.splitlines(keepends=True))


def watchdog(rank, operation, elements):
    return (
        f"[rank{rank}]:[E321 02:07:08.408271257 ProcessGroupNCCL.cpp:607] [Rank {rank}] Watchdog caught collective "
        f"operation timeout: WorkNCCL(SeqNum=80, OpType={operation}, NumelIn={elements}, NumelOut={elements}, "
        "Timeout(ms)=600000) ran for 600060 milliseconds before timing out.\n"
    )


def test_a_real_torchrun_log_leads_to_a_command_that_fixes_it(workspace):
    workspace.write({name: SCRIPTS[name] for name in ("net.py", "attribute.py")} | {"other.py": READS})
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "timeout": 120}
    log = subprocess.run([*torchrun, "--nproc-per-node=2", "attribute.py"], cwd=workspace.root, **output).stdout
    workspace.run("check", "--write-baseline")
    done = workspace.run("diagnose", input=log)
    assert (done.returncode, done.stderr) == (1, "")
    assert done.stdout.startswith(f"rank 1 failed: {NO_STRIDE}\n    ╭─▶ net.py:15\n")
    assert "│ +     return f" in done.stdout
    assert "other.py" not in done.stdout
    assert workspace.read("net.py") == SCRIPTS["net.py"]
    assert workspace.run(*done.stdout.split("`")[-2].split()[1:]).returncode == 0
    assert workspace.found("--no-baseline") == [("other.py", "wrapped-attribute")]


def test_json_is_that_of_check_with_the_failure(workspace):
    workspace.write(SCRIPTS | {"job.log": LOGS["hang"]})
    report = json.loads(workspace.run("diagnose", "--format", "json", "job.log").stdout)
    failure = report.pop("failure")
    assert report == workspace.report("hang.py")
    assert [each["rule"] for each in report["findings"]] == ["lone-collective"]
    assert failure == {"message": failure["message"], "rank": 0, "path": "hang.py", "line": 10}
    assert "Timed out waiting" in failure["message"]


def test_a_failed_load_shows_the_fix_of_the_save(workspace):
    workspace.write({name: SCRIPTS[name] for name in ("net.py", "save.py", "load.py")})
    shown = workspace.run("diagnose", input=LOGS["load"]).stdout
    assert shown.index("load.py:5") < shown.index("error[prefixed-keys]") < shown.index("save.py:9")
    assert shown.endswith("`ddpfix apply --select prefixed-keys --unsafe save.py`.\n")


def test_a_log_without_a_failure(workspace):
    log = PROGRESS * 3 + "\nretrying after ConnectionError: later\n" + traceback("", ("a.py", 1, "<module>", "warn()"))
    done = workspace.run("diagnose", "--format", "json", "-", input=log)
    assert (done.returncode, json.loads(done.stdout)) == (0, {"findings": [], "errors": [], "failure": None})


def test_without_a_finding_it_names_the_cause_and_a_rehearsal_and_the_log_stays_text(workspace):
    workspace.write({"train.py": "start()\n"})
    error = "RuntimeError: CUDA error: invalid device ordinal [red]x \x1b]0;title\x07 ##[error] ::error::boom"
    log = traceback(error, ("/job/train.py", 1, "<module>", "start()"))
    shown = workspace.run("diagnose", input=log).stdout
    assert r"[red]x \x1b]0;title\x07 ##\x5berror]" in shown
    assert "by its global rank where the local one is meant" in shown
    assert "`ddpfix smoke --launch ddp --nodes 2 train.py`" in shown


@pytest.mark.parametrize(("name", "complaint"), [("gone.log", "no such file"), ("job.log.gz", "is compressed")])
def test_a_log_that_cannot_be_read_is_an_error(workspace, name, complaint):
    workspace.write({"job.log.gz": gzip.compress(LOGS["hang"].encode())})
    done = workspace.run("diagnose", name)
    assert done.returncode == 2
    assert done.stderr.startswith(f"error: {name}: {complaint}")


def taking_turns(log):
    """As older releases of torch print it, with no rank before each line, and with rank 0 two lines ahead."""
    ranks = [re.findall(rf"(?m)^\[rank{rank}\]: (.*\n)", log) for rank in (0, 1)]
    turns = zip_longest(ranks[0], ["", "", *ranks[1]], fillvalue="")
    return "".join(map("".join, turns)) + log[log.index("W1225") :]


CAUGHT = traceback("OSError: image file is truncated", ("/job/data.py", 9, "__getitem__", "image.load()"))
DIRT = {
    "clean": lambda log: log,
    "crlf": lambda log: "\ufeff" + log.replace("\n", "\r\n"),
    "slurm": lambda log: prefixed(" 0: ", log),
    "timestamps": lambda log: prefixed("2025-02-18T12:54:01Z node-7: ", log),
    "progress bars": lambda log: log.replace("\n", f"\n{PROGRESS}"),
    "colours": lambda log: re.sub(r'(".*?"|\b\d+,|\w+Error)', "\x1b[35m\\1\x1b[0m", log),
    "web page": lambda log: re.sub(r'"(.*?)"', "\u201c\\1\u201d", " ".join(log.replace("<module>", "").split())),
    "ranks in one line": lambda log: log.replace("\n[rank", "[rank"),
    "ranks taking turns": lambda log: taking_turns(log) if "[rank" in log else log,
    "windows": lambda log: log.replace("/scratch/job/", "C:\\job\\"),
    "another version": lambda log: log.replace("line 15", "line 2"),
    "installed": lambda log: log.replace("/scratch/job/net.py", "/opt/env/lib/python3.11/site-packages/net.py"),
    "caught errors first": lambda log: CAUGHT * 3 + "Exception ignored in: <function>\n" + CAUGHT + log,
}


@pytest.mark.parametrize("dirt", DIRT)
@pytest.mark.parametrize("name", ["attribute", "spawn"])
def test_dirt_changes_nothing(name, dirt):
    stride = finding("wrapped-attribute", "net.py", 15, symptom=NO_STRIDE)
    others = [
        finding("wrapped-attribute", "net.py", 11, symptom=NO_STRIDE),
        finding("lone-collective", "attribute.py", 9),
    ]
    diagnosis = diagnosis_of(DIRT[dirt](LOGS[name]), [stride, *others])
    assert (diagnosis.job.failure.rank, diagnosis.job.failure.message) == (1, NO_STRIDE)
    assert (diagnosis.place, diagnosis.findings) == ((ROOT / "net.py", 15), [stride])
    assert diagnosis.script == ROOT / f"{name}.py"


def test_missing_keys_lead_to_the_save_only_if_they_have_the_prefix():
    save = finding("prefixed-keys", "save.py", 9, trace=[("load.py", 5)])
    findings = [finding("prefixed-keys", "save.py", 7, trace=[("hang.py", 5)]), save]
    assert diagnosis_of(LOGS["load"], findings).findings == [save]
    assert diagnosis_of(LOGS["load"].replace("module.fc", "head"), findings).findings == []


def test_a_finding_of_another_name_or_another_error_on_the_line_explains_nothing():
    names = finding("wrapped-attribute", "net.py", 15, symptom=NO_STRIDE.replace("stride", "names"))
    assert diagnosis_of(LOGS["attribute"], [names]).findings == []
    for other in ("ValueError: no", "TypeError: 'DistributedDataParallel' object is not iterable"):
        assert diagnosis_of(LOGS["attribute"].replace(NO_STRIDE, other), [names]).findings == []


def test_the_end_of_the_path_and_the_text_choose_among_files_of_one_name():
    files = {"a/module.py": READS, "b/module.py": READS, "c/module.py": "\n" * 30 + "other()\n"}
    torchs = ("/env/site-packages/torch/nn/module.py", READ_LINE, "<module>", "print(model.stride)")
    for logged, path in [("/job/b/module.py", "b/module.py"), ("/job/c/module.py", "a/module.py")]:
        log = traceback(NO_STRIDE, (logged, 3, "<module>", "print( model.stride )"), torchs)
        assert diagnosis_of(log, files=files).place == (ROOT / path, READ_LINE)


def test_a_line_that_was_edited_since_is_found_by_its_likeness():
    files = {"net.py": "\n" * 9 + SCRIPTS["net.py"].replace("model.stride", "unwrap(model).stride") + "    done()\n"}
    assert diagnosis_of(LOGS["attribute"].replace("line 15", "line 99"), files=files).place.line == 24


def test_rich_marks_the_line_among_its_neighbours():
    log = f"""\
╭──────── Traceback (most recent call last) ────────╮
│ /job/net.py:41 in describe                        │
│                                                   │
│   40 def describe(model):                         │
│ ❱ 41 │   return f"stride {{model.stride}}"          │
╰───────────────────────────────────────────────────╯
{NO_STRIDE}
"""
    assert diagnosis_of(log).place == (ROOT / "net.py", 15)


@pytest.mark.parametrize(
    ("log", "explaining"),
    [
        (watchdog(0, "_ALLGATHER_BASE", 8) + watchdog(1, "ALLREDUCE", 9000), ["all_gather"]),
        (watchdog(1, "ALLREDUCE", 1), ["barrier"]),
        (watchdog(1, "ALLREDUCE", 9000), ["break"]),
        (watchdog(1, "ALLREDUCE", 1) + "load.py FAILED\n", []),
    ],
)
def test_a_timeout_is_matched_by_its_collectives_and_its_script(log, explaining):
    names = ["all_gather", "barrier", "broadcast", "break"]
    findings = [finding("lone-collective", "hang.py", 10, f"only rank 0 reaches `{name}`") for name in names]
    diagnosis = diagnosis_of(log + "failed (exitcode: -6) local_rank: 0 (pid: 9)\n", findings)
    assert [each.message.split("`")[1] for each in diagnosis.findings] == explaining
    assert not diagnosis.is_certain


def test_a_timeout_with_a_stack_is_matched_by_that():
    stack = "#0 all_reduce from /env/site-packages/torch/c10d.py:3174\n#1 <module> from /job/hang.py:10\n"
    findings = [finding("lone-collective", "hang.py", line) for line in (8, 10)]
    diagnosis = diagnosis_of(watchdog(0, "ALLREDUCE", 1) + stack * 2 + watchdog(1, "BROADCAST", 4), findings)
    assert (diagnosis.findings, diagnosis.is_certain) == (findings[1:], True)
    assert {each.operation: ranks for each, ranks in diagnosis.job.waiting.items()} == {
        "ALLREDUCE": [0],
        "BROADCAST": [1],
    }


TOP = ("/job/train.py", 1, "<module>", "main()")
INNER = ("/job/net.py", 2, "forward", "raise StopIteration")
LOST = prefixed("[rank0]: ", traceback("RuntimeError: Connection closed by peer", TOP))
CHAINED = "\nDuring handling of the above exception, another exception occurred:\n\n"


@pytest.mark.parametrize(
    ("log", "rank", "message"),
    [
        (LOST + prefixed("[rank3]: ", traceback("KeyError: 0", TOP)), 3, "KeyError: 0"),
        (watchdog(0, "ALLREDUCE", 1) + prefixed("5: ", traceback("KeyError: 0", TOP)), 5, "KeyError: 0"),
        (LOST + "failed (exitcode: -9) local_rank: 2 (pid: 9)", 2, "The process ended: killed by SIGKILL"),
        (traceback("ImportError: apex", TOP) + prefixed("[rank2]: ", traceback("MyError", TOP)), 2, "MyError"),
        (traceback("KeyError: 'a'", INNER) + CHAINED + traceback("ValueError: b", TOP), None, "ValueError: b"),
        (traceback("KeyError: 'a'", INNER) + CHAINED + traceback("OSError: Broken pipe", TOP), None, "KeyError: 'a'"),
        (traceback("_queue.Empty", TOP), None, "_queue.Empty"),
        (traceback("KeyErrorKeyError: : 'RANK'", TOP), None, "KeyError: 'RANK'"),
        (NO_STRIDE, None, NO_STRIDE),
        (LOGS["legacy"], 0, "error: unrecognized arguments: --local-rank=0"),
        (LOGS["attribute"][LOGS["attribute"].index("W1225") :], 1, "The process ended: exit status 1"),
    ],
)
def test_the_cause_is_told_from_its_consequences(log, rank, message):
    failure = job_of(log).failure
    assert (failure.rank, failure.message) == (rank, message)


@pytest.mark.parametrize(
    ("message", "rule"),
    [
        (
            "torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, invalid usage, NCCL version 2.20.5\n"
            "ncclInvalidUsage: This usually reflects invalid usage of NCCL library.\nLast error:\n"
            "Duplicate GPU detected : rank 1 and rank 0 both on CUDA device 1000",
            "wrong-device",
        ),
        ("FileExistsError: [Errno 17] File exists: 'runs'", "file-race"),
        ("KeyError: 'LOCAL_RANK'", "launcher-mismatch"),
        ("RuntimeError: Expected to have finished reduction in the prior iteration", "unused-parameters"),
        ("RuntimeError: grad can be implicitly created only for scalar outputs", "vector-loss"),
        (
            "StopIteration: Caught StopIteration in replica 0 on device 0.\n"
            + traceback("StopIteration", INNER, header="Original Traceback (most recent call last):"),
            "replica-state",
        ),
    ],
)
def test_an_error_leads_to_its_rule(message, rule):
    findings = [finding(rule, "train.py", 1), finding("wrapped-probe", "train.py", 1)]
    assert diagnosis_of(traceback(message, TOP), findings, {"train.py": "main()\n"}).findings == findings[:1]


def test_a_very_deep_stack_keeps_its_ends():
    frames = job_of(traceback("KeyError: 0", TOP, *(("a.py", line, "f", "f()") for line in range(500)))).failure.frames
    assert (len(frames), frames[0].function, frames[-1].line) == (101, "<module>", 499)


def test_every_rule_with_an_error_of_its_own_is_known():
    silent = {"missing-set-epoch", "unsharded-data", "wrapped-probe", "wrapped-write"}
    assert set(NAMES) - silent <= {rule for error in KNOWN_ERRORS for rule in error.rules}
    assert known_error("ZeroDivisionError: division by zero").rules == ()


def test_a_long_log_is_not_held_in_memory_even_if_it_is_full_of_caught_errors():
    noise = (PROGRESS * 400 + "\n" + CAUGHT).encode() * 500
    log = io.BytesIO(noise + LOGS["attribute"].encode() + noise)
    tracemalloc.start()
    kept = "\n".join(line for line in lines_of_interest(log) if "[rank" in line)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert NO_STRIDE in kept
    assert peak < len(noise)
