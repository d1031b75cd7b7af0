"""Values and conditions in words, for `ddpfix why`."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import islice

from ddpfix.flow.domain.bdd import Atom, AtomKind, Logic
from ddpfix.flow.domain.objects import Class, Frame, Function, Kind, Object, Wrapped
from ddpfix.flow.domain.values import AtLeast, Const, External, Guarded, Unbound, Value, cases_of, possible
from ddpfix.flow.domain.worlds import (
    ALWAYS,
    DDP,
    DP,
    FIRST_PROCESS,
    MAIN_RANK,
    NEVER,
    ONE_PROCESS,
    OTHER_RANK,
    SINGLE,
    WORLDS_OF,
    Cond,
)
from ddpfix.flow.index.syntax import chain_of
from ddpfix.flow.interp.state import RootState

_MOST_TERMS = 4
_WORLDS = {
    ALWAYS: "",
    ONE_PROCESS: "in one process",
    FIRST_PROCESS: "in one process or on the first rank",
    DDP: "in ddp",
    SINGLE: "in single",
    DP: "in dp",
    MAIN_RANK: "on the first rank of ddp",
    OTHER_RANK: "on the other ranks of ddp",
}
_DOUBTS = {AtomKind.GUESS: " (a guess)", AtomKind.LAUNCH: " (perhaps a test of the launch)"}


def condition_text(logic: Logic, condition: Cond) -> str:
    terms = [" and ".join(filter(None, term)) or "always" for term in islice(_terms(logic, condition), _MOST_TERMS + 1)]
    return "; or ".join(terms[:_MOST_TERMS]) + "; or otherwise" * (len(terms) > _MOST_TERMS) or "never"


def _terms(logic: Logic, condition: Cond) -> Iterator[list[str]]:
    if condition > ALWAYS:
        index, low, high = logic.branches(condition)
        for branch, holds in ((high, True), (low, False)):
            yield from ([*term, _atom_text(logic.atoms[index], holds)] for term in _terms(logic, branch))
    elif condition in _WORLDS:
        yield [_WORLDS[condition]]
    elif condition != NEVER:
        yield [" or ".join(_WORLDS[worlds] for launch in WORLDS_OF.values() if (worlds := condition & launch))]


def _atom_text(atom: Atom, holds: bool) -> str:
    subject = atom.subject if isinstance(atom.subject, Object) else None
    label = (
        subject.option.flags[-1] if subject and subject.option and subject.option.flags else subject and subject.label
    )
    name = f"`{label or atom.label.strip()}`" if label or atom.label.strip() else "something unknown"
    match atom.question:
        case None:
            claim = "is None" if holds else "is not None"
        case (str(relation), str() | int() | float() as other):
            claim = f"{'' if holds else 'not '}{relation} {other!r}"
        case "is wrapped":
            claim = "came wrapped" if holds else "came bare"
        case _:
            claim = "holds" if holds else "does not hold"
    return f"{name} {claim}{_DOUBTS.get(atom.kind, '')}"


def value_text(value: Value) -> str:
    match value:
        case Const():
            return repr(value.value)[:60]
        case AtLeast():
            return f"{value.low} or more"
        case Unbound():
            return f"unbound, as line {value.site.line} did not run"
        case Guarded():
            return " or ".join(dict.fromkeys(map(value_text, possible(value))))
        case Wrapped():
            return (
                f"{value.label}({value_text(value.inner)}), wrapped at {value.site.module.path.name}:{value.site.line}"
            )
        case External():
            return value.dotted
        case Function():
            return f"the function {value.name}"
        case Class():
            return f"the class {value.label}"
        case Object() if value.kind is not Kind.UNKNOWN:
            return f"a {value.label}"
        case Object() if value.site:
            return f"the result of {value.maker or value.label}()"
    return "unknown"


def values_in(state: RootState, statement: ast.stmt) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """The variables and fields that a statement's own expressions read: each case, with its condition."""
    own = [part for part in ast.iter_child_nodes(statement) if isinstance(part, ast.expr | ast.withitem)]
    chains = {chain_of(node) for part in own for node in ast.walk(part)}
    for parts in sorted(filter(None, chains)):
        value = _peek(state.frame, parts)
        if isinstance(value, Object | Guarded | Const | AtLeast) and not isinstance(value, Class):
            cases = [case for case in cases_of(value) if state.can(case.when)]
            texts = [
                (value_text(one.value), condition_text(state.logic, state.logic.within(one.when, state.path)))
                for one in cases
            ]
            yield ".".join(parts), texts


def _peek(frame: Frame, parts: tuple[str, ...]) -> Value | None:
    """Without evaluating anything, so that watching changes no result."""
    while parts[0] not in frame.fields and frame.outer:
        frame = frame.outer
    value: Value | None = frame
    for name in parts:
        value = value.fields.get(name) if isinstance(value, Object) else None
    return value
