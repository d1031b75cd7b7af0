"""`check --format sarif`: SARIF 2.1.0, for code scanning services."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ddpfix import __version__
from ddpfix.findings import Manual
from ddpfix.report.json_report import dumped
from ddpfix.report.results import LocatedFinding, Location, Results
from ddpfix.report.wording import in_full
from ddpfix.rules import manuals

Object = dict[str, Any]
_BASE = "%SRCROOT%"


def as_sarif(results: Results) -> str:
    notifications = [
        {"level": "error", "message": _message(cause), "locations": [{"physicalLocation": _file(path)}]}
        for path, cause in results.named_errors
    ]
    run = {
        "tool": {"driver": {"name": "ddpfix", "version": __version__, "rules": list(map(_rule, manuals().values()))}},
        "invocations": [{"executionSuccessful": not results.errors, "toolExecutionNotifications": notifications}],
        "originalUriBaseIds": {_BASE: {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "columnKind": "unicodeCodePoints",
        "results": [_result(found) for found in results.found],
    }
    return dumped({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def _rule(manual: Manual) -> Object:
    page = f"{manual.fault}\n\n{manual.fix}"
    return {
        "id": manual.name,
        "shortDescription": {"text": manual.summary},
        "fullDescription": {"text": manual.fault},
        "help": {"text": page, "markdown": page},
        "defaultConfiguration": {"level": "error"},
    }


def _result(found: LocatedFinding) -> Object:
    finding = found.finding
    here = _location(found.start, found.end)
    result = {
        "ruleId": finding.rule,
        "level": "error",
        "message": _message("\n".join(in_full(found))),
        "locations": [here],
        "properties": {
            "launches": finding.launches,
            "fix": finding.fix and finding.fix.safety,
            "effect": finding.effect,
            "options": finding.options,
        },
    }
    if finding.trace:
        steps = [_location(location) | {"message": _message(note)} for location, note in found.trace]
        steps.append(here | {"message": _message(finding.message)})
        result["codeFlows"] = [{"threadFlows": [{"locations": [{"location": step} for step in steps]}]}]
    return result


def _location(start: Location, end: Location | None = None) -> Object:
    region: Object = {"startLine": start.place.file_line}
    if end is not None:
        region["endLine"] = end.place.file_line
        if start.place.cell is None:  # a column of the code is not one of the notebook's JSON
            region |= {"startColumn": start.column, "endColumn": end.column}
    return {"physicalLocation": _file(start.path) | {"region": region}}


def _file(path: str) -> Object:
    return {"artifactLocation": {"uri": quote(os.fsencode(path)), "uriBaseId": _BASE}}


def _message(text: str) -> Object:
    """In a SARIF message, `[text](target)` is a link, and `{0}` a placeholder (3.11.5)."""
    return {"text": text.replace("](", r"\](").replace("{", "{{").replace("}", "}}")}
