"""`check --format github`: workflow commands that GitHub Actions shows as annotations."""

from __future__ import annotations

from ddpfix.report.escape import escape
from ddpfix.report.results import LocatedFinding, Results
from ddpfix.report.wording import in_full


def as_github(results: Results) -> str:
    errors = [_command([cause], title="ddpfix", file=path) for path, cause in results.named_errors]
    return "".join([*map(_annotation, results.found), *errors])


def _annotation(found: LocatedFinding) -> str:
    start, end = found.start, found.end
    where = {"line": start.place.file_line, "endLine": end.place.file_line}
    if start.place.cell is None and start.place.line == end.place.line:  # GitHub takes columns only on one line
        where |= {"col": start.column or 1, "endColumn": end.column or 1}
    lines = [*in_full(found), *(f"{location}: {note}" for location, note in found.trace)]
    return _command(lines, title=f"ddpfix ({found.finding.rule})", file=start.path, **where)


def _command(lines: list[str], **properties: object) -> str:
    listed = ",".join(f"{key}={_property(str(value))}" for key, value in properties.items())
    message = "%0A".join(escape(line).replace("%", "%25") for line in lines)
    return f"::error {listed}::{message}\n"


def _property(value: str) -> str:
    for character in "%\r\n:,":
        value = value.replace(character, f"%{ord(character):02X}")
    return escape(value)
