"""Fixes in the terminal: the reasons, then the diffs."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text

from ddpfix.findings import Finding
from ddpfix.fixing import Repair
from ddpfix.fixing.groups import connected_components
from ddpfix.project import Project
from ddpfix.report.causes import causes_of
from ddpfix.report.console import Canvas
from ddpfix.report.diff import DiffView
from ddpfix.report.finding import headline
from ddpfix.report.results import LocatedFinding
from ddpfix.report.wording import conditions

_MOST_PLACES = 5


@dataclass(frozen=True)
class FixView:
    """A renderable: give it to `Console.print`."""

    label: str
    fixed: Sequence[LocatedFinding]
    paths: Collection[Path]
    before: Project
    after: Project

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        canvas = Canvas(console, options)
        for group in connected_components(list(self.fixed), _grouping_keys):
            finding = group[0].finding
            is_unsafe = finding.fix is not None and finding.fix.safety == "unsafe"
            yield from headline(canvas, self.label, "bold yellow" if is_unsafe else "bold green", group[0])
            places = Text(", ").join(canvas.text(str(found.start), "blue") for found in group[:_MOST_PLACES])
            if group[_MOST_PLACES:]:
                places.append(f" and {len(group) - _MOST_PLACES:,} more")
            launches = canvas.prose(conditions(finding), "magenta")
            yield from canvas.hanging(Text("  "), Text.assemble(places, (" in ", "dim"), launches))
            warning = Text("Unsafe. " if is_unsafe else "", "bold yellow")
            for advice in dict.fromkeys(found.finding.advice for found in group):
                yield from canvas.hanging(Text("  "), Text.assemble(warning, canvas.prose(advice)))
            yield Text()
        files = sorted(set(map(self.before.on_disk, self.paths)))
        diffs = [DiffView.of(path, self.before, self.after) for path in files]
        for index, diff in enumerate(diff for diff in diffs if diff.old.data != diff.new.data):
            if index:
                yield Text()
            yield diff


def _grouping_keys(found: LocatedFinding) -> list[Hashable]:
    """Fixes of one safety go under one heading if they share a cause, or would read the same."""
    finding = found.finding
    wording = finding.rule, finding.message, finding.advice
    return [(finding.fix and finding.fix.safety, key) for key in (wording, *causes_of(finding))]


def views_of(repair: Repair, label: str) -> Iterator[FixView]:
    """One view for each group of files that were fixed together."""
    before, all_fixed = repair.before.project, repair.fixed()
    for group in repair.replacements():
        paths = {replacement.path for replacement in group}
        fixed = [finding for finding in all_fixed if before.on_disk(_first_edited_file(finding)) in paths]
        yield FixView(
            label, [LocatedFinding(finding, before) for finding in fixed], paths, before, repair.after.project
        )


def _first_edited_file(finding: Finding) -> Path:
    return finding.fix.edits[0].path if finding.fix and finding.fix.edits else finding.path
