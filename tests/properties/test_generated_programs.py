"""Properties of `check` and `apply` on generated training programs. The examples are the same in every run."""

import ast
import re
from pathlib import Path

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from ddpfix.fixing import CheckResult, fix_project
from ddpfix.project import Project
from ddpfix.rules import NAMES

ROOT = Path("/project").absolute()
SCRIPT = ROOT / "train.py"
# Shrinking a failure takes many minutes, and the programs are small already.
seeded = settings(phases=[Phase.generate], derandomize=True, database=None, deadline=None, max_examples=40)

HEAD = """\
import os

import torch
import torch.distributed as dist
from torch import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stride = [8, 16]

    def describe(self):
        return "net"


class Ema:
    def update(self, source):
        self.enabled = True


"""
SET_UP = [
    'rank = int(os.environ.get("RANK", -1))',
    'if rank != -1:\n    dist.init_process_group("gloo")',
    "model = Net()",
    "ema = Ema() if rank in [-1, 0] else None",
]
WRAPS = [
    "if rank != -1:\n    model = nn.parallel.DistributedDataParallel(model)",
    "model = nn.parallel.DistributedDataParallel(model) if rank >= 0 else model",
    "if rank == -1 and torch.cuda.device_count() > 1:\n    model = nn.DataParallel(model)",
]
FAULTS = [
    "grid = max(model.stride)",
    "print(model.describe())",
    'print(f"é {model.stride[0]}")',
    "print(\n    model.module.stride,\n)",
    "ema.enabled = False",
    "ema.update(model); print(model.stride)",
    "dist.barrier()",
]
CORRECT = [
    "keep = 1",
    "keep  =  [ 'odd' ,\n  2 ]",
    "keep = model.parameters()",
    "if ema is not None: keep = ema.enabled",
]
BLOCKS = ["for epoch in range(2):", "if os.getpid():", "with torch.no_grad():"]


def indented(code):
    return re.sub(r"(?m)^(?=.)", "    ", code)


def nested(statements):
    bodies = st.lists(statements, min_size=1, max_size=3).map("\n".join)
    return st.builds(lambda head, body: f"{head}\n{indented(body)}", st.sampled_from(BLOCKS), bodies)


simple = st.builds(
    lambda *parts: "".join(parts),
    st.sampled_from(["", "", "\n", "# above\n", "\n# apart\n\n"]),
    st.sampled_from(FAULTS + CORRECT),
    st.sampled_from(["", "", "  # beside"]),
)


@st.composite
def programs(draw):
    uses = draw(st.lists(st.recursive(simple, nested, max_leaves=4), max_size=5))
    uses.insert(draw(st.integers(0, len(uses))), "print(model.stride)")
    body = "\n".join([*SET_UP, draw(st.sampled_from(WRAPS)), *uses])
    if draw(st.booleans()):
        body = f'def main():\n{indented(body)}\n\n\nif __name__ == "__main__":\n    main()'
    text = (HEAD + body + draw(st.sampled_from(["\n", ""]))).replace(
        "    ", draw(st.sampled_from(["    ", "  ", "\t"]))
    )
    return text.replace("\n", draw(st.sampled_from(["\n", "\r\n"])))


def project_of(text):
    return Project.from_texts(ROOT, {SCRIPT.name: text})


def applied(text):
    repair = fix_project(project_of(text))
    assert repair.dropped == {}
    return repair.after.project.source(SCRIPT).data.decode()


def findings_in(text):
    check_result = CheckResult.run(project_of(text), NAMES)
    assert check_result.errors == {}
    return [(finding.rule, finding.launches, finding.fix and finding.fix.safety) for finding in check_result.findings]


@seeded
@given(programs())
def test_apply_leaves_valid_python_and_settles(text):
    fixed = applied(text)
    assert fixed != text
    compile(fixed, SCRIPT.name, "exec")
    assert applied(fixed) == fixed


@seeded
@given(programs())
def test_apply_changes_nothing_outside_its_edits(text):
    faulty = {
        line
        for finding in CheckResult.run(project_of(text), NAMES).findings
        for line in range(finding.span.line, finding.span.end_line + 1)
    }
    fixed = applied(text)
    remaining = iter(fixed.splitlines(keepends=True))
    for number, line in enumerate(text.splitlines(keepends=True), 1):
        if number not in faulty and line.strip()[:1] not in ("", "#"):
            assert line in remaining
    assert sorted(re.findall("#.*[a-z]", fixed)) == sorted(re.findall("#.*[a-z]", text))
    assert set(re.findall(r"\r?\n", fixed)) == set(re.findall(r"\r?\n", text))


@seeded
@given(programs(), st.permutations(["a", "b", "thing", "modèle", "unwrap"]))
def test_renaming_variables_changes_no_finding(text, names):
    renamed = text
    for old, new in zip(["model", "ema", "rank", "grid"], names, strict=False):
        renamed = re.sub(rf"\b{old}\b", new, renamed)
    assert findings_in(renamed) == findings_in(text)


@seeded
@given(programs())
def test_reformatting_changes_no_finding(text):
    assert findings_in(ast.unparse(ast.parse(text))) == findings_in(text)
