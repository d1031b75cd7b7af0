"""`check --format json`."""

from __future__ import annotations

import json

from ddpfix.report.results import LocatedFinding, Location, Results


def as_json(results: Results, **more: object) -> str:
    findings = [_finding(found) for found in results.found]
    errors = [{"path": path, "message": cause} for path, cause in results.named_errors]
    return dumped({"findings": findings, "errors": errors, **more})


def dumped(document: object) -> str:
    """Pure ASCII, with nothing in it that GitHub's runner would take for a command."""
    return json.dumps(document, indent=2).replace("##[", r"##\u005b") + "\n"


def _finding(found: LocatedFinding) -> dict[str, object]:
    finding = found.finding
    return {
        "rule": finding.rule,
        **as_object(found.start),
        "column": found.start.column,
        "message": finding.message,
        "launches": finding.launches,
        "trace": [_step(*step) for step in found.trace],
        "fix": finding.fix and finding.fix.safety,
        "advice": finding.advice,
        "effect": finding.effect,
        "options": finding.options,
        "cause": found.cause and _step(*found.cause),
    }


def _step(location: Location, note: str) -> dict[str, object]:
    return {**as_object(location), "note": note}


def as_object(location: Location) -> dict[str, object]:
    cell = {} if location.place.cell is None else {"cell": location.place.cell}
    return {"path": location.path, **cell, "line": location.place.line}
