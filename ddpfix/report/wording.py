"""Phrases that several formats share."""

from __future__ import annotations

from collections.abc import Sequence

from ddpfix.findings import Effect, Finding
from ddpfix.report.results import LocatedFinding

EFFECTS: dict[Effect, str] = {"crash": "crash", "hang": "hang", "silent": "silent fault"}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "es" if noun.endswith("x") else "s")


def joined(words: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def conditions(finding: Finding) -> str:
    """When it fails, as in "dp, ddp with `--ema`"."""
    return f"{', '.join(finding.launches)} {joined(finding.options)}".rstrip()


def fix_label(found: LocatedFinding) -> str:
    """The label of a finding's advice."""
    return f"{found.finding.fix.safety} fix" if found.finding.fix else "advice"


def in_full(found: LocatedFinding) -> list[str]:
    """A finding as lines of prose, for the formats that have one field for it all."""
    finding, place = found.finding, found.start.place
    cell = "" if place.cell is None else f"Cell {place.cell}, line {place.line}: "
    return [
        cell + finding.message,
        f"Fails in {conditions(finding)} ({EFFECTS[finding.effect]}): {finding.symptom}",
        f"{fix_label(found).capitalize()}: {finding.advice}",
    ]
