"""Recognising a finding again after edits have moved its line."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from codemods.edits import Span
from codemods.lines import align
from ddpfix.findings import Finding
from ddpfix.fixing.check_result import CheckResult


class FindingKey(NamedTuple):
    """What a finding is about, whatever fix or advice it carries."""

    rule: str
    path: Path
    span: Span
    message: str

    @classmethod
    def of(cls, finding: Finding) -> FindingKey:
        return cls(finding.rule, finding.path, finding.span, finding.message)


def origins(
    before: CheckResult, after: CheckResult, targeted: Collection[FindingKey] = ()
) -> dict[FindingKey, FindingKey | None]:
    """For each finding in `after`, the one in `before` that it continues; None if it is new."""

    @cache
    def moves(path: Path) -> dict[int, Sequence[int]]:
        return _line_moves(before.project.text(path), after.project.text(path))

    unclaimed = defaultdict(list)
    for old in dict.fromkeys(map(FindingKey.of, before.analysis.findings)):
        unclaimed[old.rule, old.path].append(old)
    found: dict[FindingKey, FindingKey | None] = {}
    for new in dict.fromkeys(map(FindingKey.of, after.analysis.findings)):
        same_rule = unclaimed[new.rule, new.path]
        candidates = [old for old in same_rule if new.span.line - 1 in moves(new.path).get(old.span.line - 1, ())]
        origin = min(candidates, key=lambda old: (old in targeted, old.message != new.message), default=None)
        found[new] = origin
        if origin is not None:
            same_rule.remove(origin)
    return found


def _line_moves(old_text: str, new_text: str) -> dict[int, Sequence[int]]:
    """For the index of each old line, the indices where it may be now."""
    old, new = ([line.strip() for line in text.split("\n")] for text in (old_text, new_text))
    opcodes = align(old, new)
    arrivals = defaultdict(list)
    for index in (index for opcode in opcodes if opcode.kind != "equal" for index in opcode.new):
        arrivals[new[index]].append(index)
    moves: dict[int, Sequence[int]] = {}
    for kind, before, after in opcodes:
        for offset, index in enumerate(before):
            moves[index] = [after[offset]] if kind == "equal" else [*after, *arrivals[old[index]]]
    return moves
