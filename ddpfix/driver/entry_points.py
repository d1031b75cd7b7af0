"""A root as plain data, and what comes of running one. These cross between processes, and are cached."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from codemods.edits import Span
from ddpfix.flow.domain.facts import SkippedCall
from ddpfix.flow.index.codebase import Search
from ddpfix.flow.index.modules import Location
from ddpfix.flow.interp.shared_calls import CallKey, Sharing
from ddpfix.libraries.schema import Role


class EntryPoint(NamedTuple):
    """The top level of a file; or with `definition`, a function or a class in it that no other root has reached."""

    path: Path
    definition: Span | None = None
    unseen: frozenset[Location] = frozenset()
    """The functions and methods that are left for it to run."""
    other_ends: frozenset[Role] = frozenset()
    """If any, it is run only for the saves or loads that it may hold."""
    sharing: Sharing = Sharing()
    may_use_exports: bool = False
    """It may import something that bears on the launch, so it is looked into even without a marker of its own."""
    is_syntax_check: bool = False
    """Nothing is run: the file is only parsed, to tell whether it is refused."""


class Candidate(NamedTuple):
    """A function or a class that is worth running by itself, unless other roots visit all that is `due`."""

    definition: Location
    due: frozenset[Location]
    uses: frozenset[Location]
    """The definitions that it names. Callers and subclasses go first."""


@dataclass(frozen=True)
class RootResult:
    # For the rules to merge
    outputs: tuple[tuple[str, tuple[object, ...]], ...] = ()
    """What each rule yielded."""

    # For choosing further roots
    is_entry_file: bool = False
    exports: tuple[str, ...] = ()
    candidates: tuple[Candidate, ...] = ()
    visited: frozenset[Location] = frozenset()
    other_ends: frozenset[Role] = frozenset()
    parts: tuple[Path, ...] = ()
    """With other ends: its own files and packages. A script that shares one may share its checkpoints."""
    deferred: tuple[tuple[CallKey, int], ...] = ()
    """See `SharedCalls.deferred`."""

    # What went wrong
    skipped_calls: tuple[SkippedCall, ...] = ()
    limits_hit: tuple[tuple[Path, str], ...] = ()
    failures: tuple[tuple[Path, str], ...] = ()
    """The files on which the analysis itself failed, with the cause."""
    refused: tuple[tuple[Path, str], ...] = ()
    """The files that it needed, and that could not be read or parsed."""

    # For the cache
    inputs: frozenset[Path | Search] = frozenset()
    parsed: frozenset[Path] = frozenset()
