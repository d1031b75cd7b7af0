"""Every case in `cases/`, before and after ddpfix."""

from __future__ import annotations

from collections import Counter

import pytest
from rules.harness.cases import all_cases
from rules.harness.judge import judge_findings, judge_fix, prove

from ddpfix.rules import NAMES

CASES = all_cases()
FIELDS = {"about", "rule", "breaks", "outcome", "marks", "says", "shows", "lacks", "launches", "needs"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case.theme}/{case.name}")
def test_case(case, launcher):
    baseline = prove(case, launcher)
    judge_findings(case)
    judge_fix(case, launcher, baseline)


def test_four_cases_in_ten_are_correct_code():
    assert sum(case.outcome == "clean" for case in CASES) >= 0.4 * len(CASES)


def test_every_rule_has_cases_and_every_case_names_real_rules():
    assert {rule for case in CASES for rule in case.words("rule")} == set(NAMES)


def test_names_are_unique():
    assert [name for name, count in Counter(case.name for case in CASES).items() if count > 1] == []


def test_no_misspelt_field_turns_a_check_off():
    for case in CASES:
        assert set(case.fields) <= FIELDS, case.name
        assert case.outcome in ("fixed", "unsafe", "reported", "advised", "clean"), case.name
        assert case.words("launches") in (case.launches, ["none"], []), case.name
        assert bool(case.marks()) == (case.outcome != "clean"), case.name
