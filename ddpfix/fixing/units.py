"""Fixes that are asked about, and made, together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from codemods.edits import AddHelper, AddImport
from ddpfix.findings import Finding, Fix

T = TypeVar("T")


@dataclass(frozen=True)
class Unit:
    findings: tuple[Finding, ...]

    @property
    def fixes(self) -> list[Fix]:
        return [finding.fix for finding in self.findings if finding.fix]

    @property
    def paths(self) -> set[Path]:
        return {path for fix in self.fixes for path, _ in fix.edits}


def units_of(findings: Iterable[Finding], *, unsafe: bool) -> list[Unit]:
    """The fixes that may be made. Those that are equal, or share an edit other than a new import or helper, are one."""

    def ties(finding: Finding) -> list[Hashable]:
        edits = finding.fix.edits if finding.fix else ()
        return [finding.fix, *(edit for edit in edits if not isinstance(edit.edit, AddImport | AddHelper))]

    fixable = [finding for finding in findings if finding.fix and (unsafe or finding.fix.safety == "safe")]
    return [Unit(tuple(group)) for group in connected(fixable, ties)]


def connected(items: list[T], ties: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """The groups of items that are linked, directly or not, by a tie that they share. Order is kept."""
    leaders = list(range(len(items)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    holders: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        for tie in ties(item):
            first, second = sorted((leader(holders.setdefault(tie, index)), leader(index)))
            leaders[second] = first
    groups: dict[int, list[T]] = {}
    for index, item in enumerate(items):
        groups.setdefault(leader(index), []).append(item)
    return list(groups.values())
