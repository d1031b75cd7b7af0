"""Choosing what to run: the scripts first, then the classes and functions that no script reached.

Each step depends only on the whole result of the steps before it, so the roots of one step may run in any order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ddpfix.driver.entry_points import EntryPoint, RootResult
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.importers import Importers
from ddpfix.flow.index.modules import Location
from ddpfix.flow.index.relevance import RelevanceIndex
from ddpfix.libraries.schema import Role
from ddpfix.project import Project

RunAll = Callable[[Sequence[EntryPoint]], list[RootResult]]
_STEPS_OF_CALLERS = 4


def explore(project: Project, files: Sequence[Path], run_all: RunAll) -> dict[EntryPoint, RootResult]:
    """Run every root in these files."""
    results: dict[EntryPoint, RootResult] = {}

    def run(entries: Iterable[EntryPoint]) -> dict[EntryPoint, RootResult]:
        fresh = [entry for entry in entries if entry not in results]
        done = dict(zip(fresh, run_all(fresh), strict=True))
        results.update(done)
        return done

    importers, index = Importers(project, files), RelevanceIndex(Codebase(project))
    paths = [path for path in files if index.may_be_marked(project.raw(path))]
    while done := run(map(EntryPoint, paths)):
        paths = sorted({path for entry, one in done.items() for path in importers.of_names(entry.path, one.exports)})
    visited = _run_candidates(list(results.values()), run, set(), frozenset())

    if ends := frozenset(role for result in results.values() for role in result.other_ends):
        needle = b"state_dict" if Role.SAVE in ends else b"load_state_dict"
        done = run(EntryPoint(path, other_ends=ends) for path in files if needle in project.raw(path))
        _run_candidates(list(done.values()), run, visited, ends)
    return results


def _run_candidates(
    files: list[RootResult],
    run: Callable[[Iterable[EntryPoint]], dict[EntryPoint, RootResult]],
    visited: set[Location],
    ends: frozenset[Role],
) -> set[Location]:
    """Callers go before their callees, and subclasses before their bases. Gives all that has been visited."""
    visited = visited.union(*(result.visited for result in files))
    pending = [candidate for result in files for candidate in result.candidates]
    for steps_left in reversed(range(_STEPS_OF_CALLERS)):
        pending = [candidate for candidate in pending if not candidate.due <= visited]
        used = {definition for candidate in pending for definition in candidate.uses} if steps_left else set()
        first = [candidate for candidate in pending if candidate.definition not in used]
        done = run(EntryPoint(*one.definition, one.due - visited, ends) for one in first)
        visited = visited.union(*(result.visited | entry.unseen for entry, result in done.items()))
    return visited
