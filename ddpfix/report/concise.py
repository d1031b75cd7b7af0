"""`check --format concise` and `check --statistics`: plain lines, for editors and pipes as much as for people."""

from __future__ import annotations

from collections import Counter

from ddpfix.report.escape import escape
from ddpfix.report.results import Results
from ddpfix.report.wording import count


def as_concise(results: Results) -> str:
    lines = (escape(f"{found.start}: {found.finding.rule} {found.finding.message}") for found in results.found)
    # GitHub's runner obeys a line that starts with `::`.
    return "".join(f"./{line}\n" if line.lstrip().startswith("::") else f"{line}\n" for line in lines)


def as_statistics(results: Results) -> str:
    """The commonest rule first."""
    findings = [found.finding for found in results.found]
    totals = Counter(sorted(finding.rule for finding in findings))
    fixes = Counter((finding.rule, finding.fix.safety) for finding in findings if finding.fix)
    digits, width = len(str(max(totals.values(), default=0))), max(map(len, totals), default=0)
    lines = []
    for rule, total in totals.most_common():
        fixable = [count(fixes[rule, safety], f"{safety} fix") for safety in ("safe", "unsafe") if fixes[rule, safety]]
        lines.append(f"{total:>{digits}}  {rule:<{width}}  {', '.join(fixable)}".rstrip() + "\n")
    return "".join(lines)
