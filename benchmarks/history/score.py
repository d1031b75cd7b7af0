"""Count the real bugs that ddpfix finds and fixes. It reads the projects' code and runs none of it. See README.md."""

from __future__ import annotations

import argparse
import difflib
import re
import sys
from collections import Counter
from pathlib import Path

from corpus import (
    Broken,
    Ddpfix,
    Files,
    Record,
    add_ddpfix_option,
    add_options,
    export,
    python_files,
    read_records,
    tree_of,
    writable_copy,
)

SLACK = 2  # lines: a finding may point at the start of an expression that runs over several


def near(finding: Record, places: dict[str, list[int]]) -> bool:
    return any(abs(finding["line"] - line) <= SLACK for line in places.get(finding["path"], []))


def moved(hit: Record, old: Files, new: Files) -> tuple[bool, range]:
    """Whether the hit's line reads the same after the files changed, and where it is then."""
    lines = [[line.strip() for line in files.get(hit["path"], b"").splitlines()] for files in (old, new)]
    for tag, start, end, first, last in difflib.SequenceMatcher(None, *lines, autojunk=False).get_opcodes():
        if start < hit["line"] <= end:
            if tag == "equal":
                return True, range(hit["line"] - start + first, hit["line"] - start + first + 1)
            return False, range(first + 1, last + 1)
    return False, range(0)


def survivors(hits: list[Record], old: Files, new: Files, later: list[Record]) -> int:
    """How many of the hits' lines still have a finding after the files changed."""
    places = [(hit["path"], moved(hit, old, new)[1]) for hit in hits]
    return sum(any(f["path"] == path and f["line"] in lines for f in later) for path, lines in places)


def is_fixed(ddpfix: Ddpfix, tree: Path, bug: Record, hits: list[Record]) -> bool:
    with writable_copy(tree) as copy:
        before, after = ddpfix.apply(copy)
        if "leave" in bug:
            if not all(moved(hit, before, after)[0] for hit in hits if hit["line"] in bug["at"].get(hit["path"], [])):
                raise Broken(f"a plain apply rewrote {bug['at']}. {bug['leave']}")
            return False
        if after == before or survivors(hits, before, after, ddpfix.check(copy)["findings"]):
            return False
    text, old = (b"".join(files[name] for name in bug["at"]).decode(errors="replace") for files in (after, before))
    reaches_in = text.count("model.module.") > old.count("model.module.")
    return bool(re.search(bug.get("shows", ""), text, re.DOTALL)) and not reaches_in


def score_bug(options: argparse.Namespace, ddpfix: Ddpfix, bug: Record) -> tuple[set[str], str]:
    tree = tree_of(options, bug)
    findings = ddpfix.report(tree)["findings"]
    named = [finding for finding in findings if finding["rule"] in bug["rules"]]
    hits = [finding for finding in named if near(finding, bug["at"]) or near(finding, bug.get("related", {}))]
    exact = {(hit["path"], hit["line"]) for hit in hits}
    partly = bug.get("whole") and any((name, n) not in exact for name, lines in bug["at"].items() for n in lines)
    others = f"{len(findings) - len(hits)} other findings"
    if not hits or partly:
        return set(), others
    marks = {"found"}
    if options.check_only:
        return marks, others
    if is_fixed(ddpfix, tree, bug, hits):
        marks.add("fixed")
    if "caveat" not in bug:
        upstream = export(options, bug["repo"], bug["fixed"])
        same_rule = [finding for finding in ddpfix.report(upstream)["findings"] if finding["rule"] in bug["rules"]]
        if survivors(hits, python_files(tree), python_files(upstream), same_rule) == len(hits):
            marks.add("lingers")
    return marks, others


def sweep(options: argparse.Namespace, ddpfix: Ddpfix, project: Record) -> tuple[int, int]:
    """List the findings in a project with no known bug, and see that an apply does no harm there."""
    tree = tree_of(options, project)
    report = ddpfix.report(tree)
    if not options.check_only:
        with writable_copy(tree) as copy:
            ddpfix.apply(copy)
    findings, lines = report["findings"], sum(source.count(b"\n") for source in python_files(tree).values())
    print(f"{project['repo']}: {len(findings)} findings in {lines:,} lines, {report['seconds']:.1f} s")
    for finding in findings:
        print(f"    {finding['path']}:{finding['line']} {finding['rule']}: {finding['message']}")
    return len(findings), lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    add_ddpfix_option(parser)
    parser.add_argument("--check-only", action="store_true", help="count only what is found: one check for each record")
    parser.add_argument("--found", type=float, default=0, metavar="SHARE", help="fail below this share")
    parser.add_argument("--fixed", type=float, default=0, metavar="SHARE", help="fail below this share")
    options = parser.parse_args()
    if options.check_only and options.fixed:
        parser.error("--check-only applies no fix, so it cannot go with --fixed")
    records, ddpfix = read_records(options), Ddpfix.chosen(options)
    tally: Counter[str] = Counter()
    for record in records:
        try:
            if "buggy" in record:
                marks, others = score_bug(options, ddpfix, record)
                tally.update(marks)
                verdict = "+".join(sorted(marks, reverse=True)) or "MISSED"
                bug = f"{record['repo']}@{record['buggy'][:8]} {record['rules'][0]} {record['at']}"
                print(f"{verdict:13} {bug}; {others}")
            else:
                findings, lines = sweep(options, ddpfix, record)
                tally.update(findings=findings, lines=lines)
        except Broken as error:
            tally["broken"] += 1
            print(f"BROKEN        {record['repo']}: {error}")
        sys.stdout.flush()
    total, bugs = len(records), [record for record in records if "buggy" in record]
    of_bugs = ["found"] if options.check_only else ["found", "fixed", "lingers"]
    shown = [*(of_bugs if bugs else []), *(["findings", "lines"] if len(bugs) < total else []), "broken"]
    print(f"of {total}: " + ", ".join(f"{tally[key]:,} {key}" for key in shown))
    fixable = sum("leave" not in bug for bug in bugs)
    short = tally["found"] < options.found * len(bugs) or tally["fixed"] < options.fixed * fixable
    return int(short or tally["broken"] > 0 or tally["lingers"] > len(bugs) // 20)


if __name__ == "__main__":
    sys.exit(main())
