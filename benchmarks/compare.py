"""Compare the findings of two versions of ddpfix on pinned repositories.

    python benchmarks/compare.py RECORDS... --clones DIR --old main [--new .]

A version is a git revision, the folder of a checkout with its uncommitted edits, or NAME=COMMAND. Reports are kept in
the work folder: those of a revision or checkout by the hash of its source, those of a command under results/NAME until
you delete them. The exit status is 1 if the findings differ, and 2 if a run broke.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from history.corpus import CHECKOUT, Broken, Ddpfix, Record, add_options, read_records, tree_of


def version(name: str, work: Path) -> Ddpfix:
    if named := re.fullmatch(r"([\w-]+)=(.*)", name):
        return Ddpfix.of_command(named[2], work / "results" / named[1])
    return Ddpfix.of_revision(name, work)


def by_place(report: Record) -> dict[tuple[str, int, int, str, int], Record]:
    """The findings by place and rule; several of one rule at one place are numbered."""
    seen: Counter[tuple[str, int, int, str]] = Counter()
    findings = {}
    for finding in report["findings"]:
        place = (finding["path"], finding["line"], finding["column"], finding["rule"])
        seen[place] += 1
        findings[(*place, seen[place])] = finding
    return findings


def changes(old: Record, new: Record, wording: bool) -> Iterator[tuple[str, str]]:
    """Each difference between two reports: its kind, and the text to show."""
    before, after = by_place(old), by_place(new)
    for place in sorted(before | after):
        was, now, where = before.get(place), after.get(place), "{}:{}:{} {}".format(*place)
        if was is None or now is None:
            finding = after.get(place) or before[place]
            yield "added" if now else "removed", f"{where} (fix: {finding['fix'] or 'none'}): {finding['message']}"
        elif was["fix"] != now["fix"]:
            yield f"{was['fix'] or 'none'} to {now['fix'] or 'none'}", f"{where}: {now['advice']}"
        elif wording:
            for field in ("message", "advice", "launches"):
                if was[field] != now[field]:
                    yield f"other {field}", f"{where}\n        - {was[field]}\n        + {now[field]}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add_options(parser)
    parser.add_argument("--old", required=True, metavar="VERSION")
    parser.add_argument("--new", default=str(CHECKOUT), metavar="VERSION", help="default: this checkout")
    parser.add_argument("--wording", action="store_true", help="also show changed messages, advice and launches")
    options = parser.parse_args()
    records = read_records(options)
    versions = {"old": version(options.old, options.work), "new": version(options.new, options.work)}
    kinds: Counter[str] = Counter()
    totals: Counter[tuple[str, str]] = Counter()
    trees, broken = dict.fromkeys(tree_of(options, record) for record in records), 0
    for tree in trees:
        reports = {}
        try:
            for side, ddpfix in versions.items():
                reports[side] = ddpfix.report(tree)
        except Broken as error:
            broken += 1
            print(f"{tree.name}: BROKEN in the {side} version: {error}", flush=True)
            continue
        for side, report in reports.items():
            totals.update({(side, "findings"): len(report["findings"]), (side, "cpu"): report["cpu_seconds"]})
        old, new = reports.values()
        print(
            f"{tree.name}: {len(old['findings'])} to {len(new['findings'])} findings, "
            f"{old['cpu_seconds']:.1f} to {new['cpu_seconds']:.1f} CPU seconds"
        )
        for kind, text in changes(old, new, options.wording):
            kinds[kind] += 1
            print(f"    {kind:<15}{text}")
        sys.stdout.flush()
    print(
        f"{len(trees) - broken} trees compared, {broken} broken: "
        f"{totals['old', 'findings']} to {totals['new', 'findings']} findings, "
        f"{totals['old', 'cpu']:.0f} to {totals['new', 'cpu']:.0f} CPU seconds; "
        + (", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())) or "no difference")
    )
    return 2 if broken else int(bool(kinds))


if __name__ == "__main__":
    sys.exit(main())
