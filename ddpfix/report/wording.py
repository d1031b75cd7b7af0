"""Phrases that several formats share."""

from __future__ import annotations

from ddpfix.report.results import Found


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def remedy(found: Found) -> str:
    """The label of a finding's advice."""
    return f"{found.finding.fix.safety} fix" if found.finding.fix else "advice"


def in_full(found: Found) -> list[str]:
    """A finding as lines of prose, for the formats that have one field for it all."""
    finding, place = found.finding, found.start.place
    cell = "" if place.cell is None else f"Cell {place.cell}, line {place.line}: "
    return [
        cell + finding.message,
        f"Fails in {', '.join(finding.launches)}: {finding.symptom}",
        f"{remedy(found).capitalize()}: {finding.advice}",
    ]
