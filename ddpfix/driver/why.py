"""What the analysis knows at one line: the roots that get there are run again, and watched."""

from __future__ import annotations

import ast
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from ddpfix.driver import stack
from ddpfix.driver.entry_points import EntryPoint, RootResult
from ddpfix.driver.worker import Worker
from ddpfix.flow.domain.facts import SkippedCall
from ddpfix.flow.domain.limits import Limits
from ddpfix.flow.index.modules import Location, Site
from ddpfix.flow.index.syntax import DEFS, identifier_of
from ddpfix.flow.interp.state import RootState
from ddpfix.project import Project
from ddpfix.query import dump
from ddpfix.query.merging import Veto

_MOST_ROOTS = 5
_MOST_VISITS = 3


class Visit(NamedTuple):
    """One execution of the statement, just before it ran."""

    calls: tuple[Location, ...]
    condition: str
    values: tuple[tuple[str, tuple[tuple[str, str], ...]], ...]


@dataclass
class RootView:
    entry: EntryPoint
    visits: dict[Visit, None] = field(default_factory=dict)
    exemptions: dict[tuple[str, str], None] = field(default_factory=dict)
    """Each rule that let the line pass or held its fix back, with the reason."""
    problems: list[str] = field(default_factory=list)
    """What went wrong in the run, and may have kept it from the line."""


@dataclass
class Explanation:
    roots: list[RootView]
    further_roots: int
    skipped_calls: list[SkippedCall]
    """Those on the line, those of the function around it, and all in the roots that are shown."""


def explain(
    project: Project, results: Mapping[EntryPoint, RootResult], rules: Collection[str], site: Site
) -> Explanation:
    """`site` is a statement."""
    path, scope = site.module.path, site.module.scope_of(site.node)
    function = Site(site.module, scope).location if isinstance(scope, DEFS) else None
    entries = [
        entry
        for entry, result in results.items()
        if (function in result.visited if function else entry.path == path and result.is_entry_file)
    ]
    views = [stack.with_room(partial(_watch, project, rules, entry, site.location)) for entry in entries[:_MOST_ROOTS]]
    skipped = {
        call
        for entry, result in results.items()
        for call in result.skipped_calls
        if entry in entries[:_MOST_ROOTS] or call.callee == identifier_of(scope) or _is_within(call.call, site.location)
    }
    return Explanation(views, len(entries) - len(views), sorted(skipped))


def _is_within(inner: Location, outer: Location) -> bool:
    return inner.path == outer.path and outer.span.line <= inner.span.line <= outer.span.end_line


def _watch(project: Project, rules: Collection[str], entry: EntryPoint, location: Location) -> RootView:
    view, worker = RootView(entry), Worker(project, rules, Limits())

    def on_statement(state: RootState, statement: ast.stmt) -> None:
        is_in_source = hasattr(statement, "lineno")  # the interpreter makes up some statements
        if is_in_source and len(view.visits) < _MOST_VISITS and state.site(statement).location == location:
            calls = tuple(Site(frame.module, node).location for frame, node in state.point(statement).stack())[1:]
            values = tuple((name, tuple(cases)) for name, cases in dump.values_in(state, statement))
            view.visits[Visit(calls, dump.condition_text(state.logic, state.path), values)] = None

    def on_exemptions(rule: str, exemptions: list[tuple[Location, str]]) -> None:
        view.exemptions.update({(rule, reason): None for where, reason in exemptions if _is_within(where, location)})

    worker.hooks.on_statement.add(on_statement)
    worker.on_exemptions = on_exemptions
    result = worker.run(entry)
    view.problems = [what for _, what in (*result.failures, *result.limits_hit)]
    for rule, outputs in result.outputs:
        on_exemptions(rule, [(veto.location, veto.reason) for veto in outputs if isinstance(veto, Veto)])
    return view
