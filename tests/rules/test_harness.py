"""The harness sees the failures that it is there to see."""

from __future__ import annotations

import pytest
from rules.harness import tool
from rules.harness.cases import KIT, all_cases
from rules.harness.judge import judge_fix, prove


@pytest.mark.parametrize(
    ("on_rank_one", "end"), [("pass", "finished"), ("1 / 0", "crashed"), ("dist.barrier()", "hung")]
)
def test_how_one_rank_ends_decides_the_run(launcher, on_rank_one, end):
    script = f"from kit import dist, start\nif start() == 1:\n    {on_rank_one}\n"
    assert launcher.run({"kit.py": KIT, "train.py": script}, ["ddp"])["ddp"].end == end


def test_a_fix_that_trades_a_crash_for_drifting_ranks_is_refused(launcher, monkeypatch):
    def unwrap_anyway(files, unsafe=False):
        if not unsafe:
            return files
        return files | {"train.py": files["train.py"].replace("model.loss(", 'getattr(model, "module", model).loss(')}

    (case,) = (case for case in all_cases() if case.name == "training-call-is-not-unwrapped")
    baseline = prove(case, launcher)
    monkeypatch.setattr(tool, "apply", unwrap_anyway)
    with pytest.raises(AssertionError, match="wrong fix: in ddp"):
        judge_fix(case, launcher, baseline)
