"""Findings that share a cause, which a person reads as one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from ddpfix.findings import Finding
from ddpfix.fixing.groups import connected_components
from ddpfix.report.results import LocatedFinding


def causes_of(finding: Finding) -> list[Hashable]:
    """Two findings share a cause if these lists have an item in common."""
    return [(finding.rule, key) for key in (finding.cause, finding.fix) if key is not None]


def by_cause(found: Iterable[LocatedFinding]) -> list[list[LocatedFinding]]:
    return connected_components(list(found), lambda each: causes_of(each.finding))
