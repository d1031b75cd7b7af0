"""Fixes that are asked about, and made, together."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from codemods.edits import AddHelper, AddImport, CreateModule
from ddpfix.findings import Finding, Fix

T = TypeVar("T")
_SHARED = AddImport | AddHelper | CreateModule


@dataclass(frozen=True)
class FixGroup:
    findings: tuple[Finding, ...]

    @property
    def fixes(self) -> list[Fix]:
        return [finding.fix for finding in self.findings if finding.fix]

    @property
    def paths(self) -> set[Path]:
        return {path for fix in self.fixes for path, _ in fix.edits}


def fix_groups(findings: Iterable[Finding], *, unsafe: bool) -> list[FixGroup]:
    """The fixes that may be made. Those that share an edit, other than a new import, helper or module, are one."""

    def keys_of(finding: Finding) -> list[Hashable]:
        edits = finding.fix.edits if finding.fix else ()
        return [finding.fix, *(edit for edit in edits if not isinstance(edit.edit, _SHARED))]

    fixable = [finding for finding in findings if finding.fix and (unsafe or finding.fix.safety == "safe")]
    return [FixGroup(tuple(group)) for group in connected_components(fixable, keys_of)]


def connected_components(items: list[T], keys_of: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """The groups of items that are linked, directly or not, by a key that they share. Order is kept."""
    parents = list(range(len(items)))

    def find(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    holders: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        for key in keys_of(item):
            first, second = sorted((find(holders.setdefault(key, index)), find(index)))
            parents[second] = first
    groups: dict[int, list[T]] = {}
    for index, item in enumerate(items):
        groups.setdefault(find(index), []).append(item)
    return list(groups.values())
