"""The text of `ddpfix why`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ddpfix.driver.entry_points import EntryPoint
from ddpfix.driver.why import Explanation
from ddpfix.findings import Finding
from ddpfix.flow.index.modules import Location
from ddpfix.report.results import relative


def lines_of(explanation: Explanation, findings: Sequence[Finding]) -> Iterator[str]:
    for view in explanation.roots:
        yield f"From {_root_name(view.entry)}:"
        if not view.visits:
            yield f"  never reached: {'; '.join(view.problems) or 'no launch takes the branches that lead here'}"
        for visit in view.visits:
            yield from (f"  called at {_place(call)}" for call in reversed(visit.calls))
            yield f"  reached {visit.condition}"
            for name, cases in visit.values:
                yield from (f"    {name} is {value}{f', {when}' * (when != 'always')}" for value, when in cases)
        yield from (f"  exemption from {rule}: {reason}" for rule, reason in view.exemptions)
    if explanation.further_roots:
        yield f"Further roots that get here: {explanation.further_roots}."
    if not explanation.roots:
        yield "No root runs this line: nothing that it uses or is given has to do with the launch, or it is a test."
    for skipped in explanation.skipped_calls:
        yield f"Skipped: {skipped.callee}() at {_place(skipped.call)}, as {skipped.reason}."
    for finding in findings:
        yield f"Finding: {finding.rule}: {finding.message}"
        yield f"  {f'{finding.fix.safety} fix' if finding.fix else 'no fix'}: {finding.advice}"
    if not findings:
        yield "No finding."


def _root_name(entry: EntryPoint) -> str:
    if entry.definition:
        return f"the definition at {_place(Location(entry.path, entry.definition))}, with unknown arguments"
    return f"the script {relative(entry.path)}"


def _place(location: Location) -> str:
    return f"{relative(location.path)}:{location.span.line}"
