"""What `ddpfix check` has to say about the line on which a launch failed."""

from __future__ import annotations

import os
from collections.abc import Collection
from pathlib import Path

from ddpfix.analysis import analyse
from ddpfix.findings import Finding
from ddpfix.project import Project
from ddpfix.rules import NAMES
from ddpfix.smoke.stage.places import Place


def findings_at(places: Collection[Place]) -> dict[Place, list[tuple[Finding, Project]]]:
    found: dict[Place, list[tuple[Finding, Project]]] = {place: [] for place in places}
    paths = sorted({place.path for place in places if os.path.isfile(place.path)})
    for project in Project.load(paths, NAMES) if paths else ():
        config = project.config
        rules = [name for name in (NAMES if config.select is None else config.select) if name not in config.ignore]
        for finding in analyse(project, rules).findings:
            span = finding.span
            if project.covers(finding.path) and not project.suppressions(finding.path).covers(finding.rule, span.line):
                for place in places:
                    if (
                        span.line <= place.line <= span.end_line
                        and Path(place.path).resolve() == finding.path.resolve()
                    ):
                        found[place].append((finding, project))
    return found
