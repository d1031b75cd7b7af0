"""`ddpfix check` and `ddpfix apply`, in this process, on a project that is only in memory."""

from __future__ import annotations

from pathlib import Path

from ddpfix.analysis import analyse
from ddpfix.findings import Finding
from ddpfix.fixing import fix_project
from ddpfix.project import Project
from ddpfix.rules import NAMES

ROOT = Path("/project")


def name_of(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


def check(files: dict[str, str]) -> list[Finding]:
    project = Project.from_texts(ROOT, files)
    analysis = analyse(project, NAMES)
    assert not project.errors, f"a file was not read: {project.errors}"
    assert not analysis.failures, f"the analysis failed: {analysis.failures}"
    return analysis.findings


def apply(files: dict[str, str], *, unsafe: bool = False) -> dict[str, str]:
    repair = fix_project(Project.from_texts(ROOT, files), unsafe=unsafe)
    assert not repair.dropped, f"a fix was dropped: {list(repair.dropped.values())}"
    return files | {name_of(path): text for path, text in repair.texts().items()}
