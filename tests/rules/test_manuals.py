"""The examples that `ddpfix explain` and the docs show are true."""

from __future__ import annotations

import pytest
from rules.harness import tool

from ddpfix.findings import LAUNCHES
from ddpfix.rules import manuals


@pytest.mark.parametrize("manual", manuals().values(), ids=lambda manual: manual.name)
def test_the_wrong_example_is_found_and_misbehaves_and_the_right_one_runs(manual, launcher):
    wrong, right = {"train.py": manual.wrong}, {"train.py": manual.right}
    findings = tool.check(wrong)
    assert {finding.rule for finding in findings} == {manual.name}
    assert tool.check(right) == []

    # One launch is enough to show the fault; some examples are distributed-only.
    launch = min((launch for finding in findings for launch in finding.launches), key=LAUNCHES.index)
    good = launcher.run(right, [launch])[launch]
    assert any(good.printed), good
    assert launcher.run(wrong, [launch])[launch] != good


@pytest.mark.parametrize("manual", manuals().values(), ids=lambda manual: manual.name)
def test_the_right_example_is_what_apply_writes(manual):
    has_fix = any(finding.fix for finding in tool.check({"train.py": manual.wrong}))
    written = tool.apply({"train.py": manual.wrong}, unsafe=True)
    assert written == {"train.py": manual.right if has_fix else manual.wrong}
