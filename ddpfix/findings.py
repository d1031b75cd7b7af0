"""What the rules hand to the fixer and the reporters."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from codemods.edits import Edit, Span

Launch = Literal["single", "dp", "ddp"]
LAUNCHES: tuple[Launch, ...] = ("single", "dp", "ddp")
Safety = Literal["safe", "unsafe"]
Effect = Literal["crash", "hang", "silent"]


class Step(NamedTuple):
    """One stop on the way from a fault's cause to its effect."""

    path: Path
    line: int
    note: str


class FileEdit(NamedTuple):
    path: Path
    edit: Edit


@dataclass(frozen=True)
class Fix:
    """Edits that are made together or not at all. Findings that are mended together hold equal fixes."""

    safety: Safety
    edits: tuple[FileEdit, ...]


@dataclass(frozen=True)
class Finding:
    rule: str
    path: Path
    span: Span
    message: str
    launches: tuple[Launch, ...]
    symptom: str
    """What the user would have met: the error's text, or a phrase for a fault that raises none."""
    trace: tuple[Step, ...]
    advice: str
    """What the fix does, or what to do by hand and why."""
    fix: Fix | None = None
    effect: Effect = "crash"
    options: tuple[str, ...] = ()
    """Phrases that say when it happens, such as "with `--distributed`" or "on several nodes". All of them must hold."""
    cause: Step | None = None
    """Findings of one rule with an equal cause, or with an equal fix, are shown as one."""


@dataclass(frozen=True)
class Manual:
    """A rule's page in `ddpfix explain` and in the docs. The prose is Markdown."""

    name: str
    summary: str
    fault: str
    fix: str
    wrong: str
    """A whole program with the fault."""
    right: str
    """The same program, mended."""
