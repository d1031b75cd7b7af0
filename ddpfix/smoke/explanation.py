"""What `ddpfix check` has to say about the line on which a launch failed."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from ddpfix.analysis import analyse
from ddpfix.findings import Finding
from ddpfix.project import Project
from ddpfix.rules import NAMES
from ddpfix.smoke.runtime.locations import Location


def findings_at(locations: Collection[Location]) -> dict[Location, list[tuple[Finding, Project]]]:
    found: dict[Location, list[tuple[Finding, Project]]] = {location: [] for location in locations}
    paths = sorted({location.path for location in locations if os.path.isfile(location.path)})
    for project in Project.load(paths, NAMES) if paths else ():
        config = project.config
        rules = [name for name in (NAMES if config.select is None else config.select) if name not in config.ignore]
        for finding in analyse(project, rules).findings:
            span = finding.span
            if project.covers(finding.path) and not project.suppressions(finding.path).covers(finding.rule, span.line):
                for location in locations:
                    if (
                        span.line <= location.line <= span.end_line
                        and Path(location.path).resolve() == finding.path.resolve()
                    ):
                        found[location].append((finding, project))
    return found
