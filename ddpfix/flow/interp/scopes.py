"""Variables and imports."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager

from ddpfix.flow import guesses
from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.facts import RootTrace
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import (
    Const,
    Deferred,
    External,
    Guarded,
    Imported,
    Kind,
    Object,
    Package,
    Relevance,
    Unbound,
    Value,
    unknown,
)
from ddpfix.flow.guesses import NameHint
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import is_main_guard
from ddpfix.flow.interp import expressions, operators, statements
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import registry
from ddpfix.flow.semantics.torch import launch, uses

_POSITION = (
    "frame",
    "trace",
    "path",
    "ruled_out",
    "tries",
    "loops",
    "pending_with",
    "rank_branch",
    "grad",
    "is_past_a_crash",
    "journal",
)
"""What `Run.begin` sets."""
_LAZY = (Imported, Deferred)
_BUILTINS = {name: External(f"builtins.{name}") for name in dir(builtins)}


def find(state: RootState, frame: Frame, name: str) -> Value | None:
    """What a name holds in a scope or those around it."""
    while (found := frame.fields.get(name)) is None and frame.outer:
        frame = frame.outer
    if found is None and frame.stars and name not in _BUILTINS:
        found = _from_stars(state, frame, name, set())
    return _settle(state, frame, name) if type(found) in _LAZY else found


def _settle(state: RootState, scope: Frame, name: str) -> Value:
    lazy = scope.fields.pop(name)  # so that a cycle ends
    scope.fields[name] = found = resolve(state, lazy)
    return found


def read(state: RootState, node: ast.Name) -> Value:
    found = state.frame.fields.get(node.id)
    if found is None or type(found) in _LAZY:
        found = find(state, state.frame, node.id)
    if found is None:
        return _BUILTINS.get(node.id) or launch.field_of(state, state.frame.top, node.id)
    return uses.bound(state, node, found) if type(found) is Guarded else found


def bind(state: RootState, name: str, value: Value, node: ast.AST) -> None:
    frame = state.frame.declared.get(name, state.frame)
    value = refine_by_name(state, name, value)
    if frame is state.frame and not frame.nesting:
        state.replace(frame, name, value)
        return
    if frame is not state.frame and value.relevance is Relevance.TRACKED:
        state.index.shared.add((frame.module.path.stem, name))
    if type(frame.fields.get(name)) in _LAZY:
        _settle(state, frame, name)
    state.write(frame, name, value, lambda: Unbound(state.site(node), state.path))


def define(state: RootState, name: str, value: Value, node: ast.AST) -> None:
    """Bind an import, a function or a class. Under a condition too, a first one counts as always there."""
    if name in state.frame.fields and state.frame.nesting:
        bind(state, name, resolve(state, value), node)
    else:
        state.frame.fields[name] = value


def refine_by_name(state: RootState, name: str, value: Value) -> Value:
    """Let the name that an unknown value is given say what it is."""
    if not guesses.has_hint(name):
        return value
    if type(value) is Const:
        if value.value is False and guesses.is_ema(name):
            # Keep both arms in sight, so that the EMA which this turns off is seen.
            turned_on = state.logic.atom(AtomKind.OPTION, name)
            state.rule_out(turned_on)
            return state.flag(turned_on)
        return value
    hint = guesses.hint_of(name)
    is_unknown = type(value) is Object and value.kind is Kind.UNKNOWN and not value.taints
    if hint in (NameHint.MAIN, NameHint.DISTRIBUTED) and (
        is_unknown or (type(value) is Guarded and not value.relevance)
    ):
        meant, said = launch.named(state, name), operators.truth(state, value)
        without, means = state.logic.without, operators.truth(state, meant)
        state.rule_out(state.logic.either(without(said, means), without(means, said)))
        return meant
    if isinstance(value, Object):
        if is_unknown and hint:
            return launch.named(state, name)
        if guesses.is_ema(name) and not guesses.is_ema(value.label):
            value.label = f"{value.label} {name}"
        elif is_unknown and guesses.is_launch_like(name) and not value.fields:
            value.is_launch_like = True
    return value


def evaluate_in(state: RootState, scope: Frame, node: ast.expr) -> Value:
    """Evaluate a default, a decorator or a base class where it was written."""
    if isinstance(node, ast.Constant):
        constant = Const(node.value)
        constant.site = Site(scope.module, node) if node.value is None else None
        return constant
    with elsewhere(state, scope):
        return expressions.evaluate(state, node)


@contextmanager
def elsewhere(state: RootState, frame: Frame) -> Iterator[RootTrace]:
    """Run code as at import time: apart from the current path, and for good."""
    saved = {name: getattr(state, name) for name in _POSITION}
    state.begin(frame, RootTrace(is_script=True))
    try:
        yield state.trace
    finally:
        for name, value in saved.items():
            setattr(state, name, value)


def scope_of(state: RootState, module: Module) -> Frame:
    """A module's variables, as an importer sees them."""
    if module not in state.scopes:
        frame = state.scopes[module] = Frame(module)
        frame.fields["__name__"] = Const(module.path.stem)
        with elsewhere(state, frame) as frame.import_trace:
            for statement in module.tree.body:
                _run_at_import(state, frame, statement)
    return state.scopes[module]


def _run_at_import(state: RootState, frame: Frame, statement: ast.stmt) -> None:
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
        is_new = len(statement.targets) == 1 and target.id not in frame.fields
        if (
            is_new
            and isinstance(statement.value, ast.Call | ast.Dict)
            and not state.index.is_marked(frame.module, statement)
        ):
            frame.fields[target.id] = Deferred(frame, statement.value)
            return
    if not is_main_guard(statement) or vars(statement)["orelse"]:
        statements.run_block(state, [statement])


def _scope_at(state: RootState, key: str) -> Frame | None:
    path = state.codebase.resolver.file_at(key)
    module = state.codebase.module(path) if path else None
    return scope_of(state, module) if module else None


def member(state: RootState, key: str, name: str) -> Value:
    """A name in a module or a package of the project."""
    below = f"{key}/{name}"
    scope = _scope_at(state, key)
    found = scope.fields.get(name) if scope else None
    if scope and type(found) in _LAZY:
        found = _settle(state, scope, name)
    if found is None and state.codebase.resolver.exists(below):
        return Package(below)
    if found is None and scope:
        found = _from_stars(state, scope, name, set())
    return found or launch.named(state, name)


def store_member(state: RootState, key: str, name: str, value: Value) -> None:
    if scope := _scope_at(state, key):
        member(state, key, name)
        if value.relevance is Relevance.TRACKED:
            state.index.shared.add((scope.module.path.stem, name))
        state.write(scope, name, value, unknown)


def resolve(state: RootState, value: Value) -> Value:
    if isinstance(value, Deferred):
        return evaluate_in(state, value.scope, value.node)
    return member(state, value.key, value.name) if isinstance(value, Imported) else value


def _from_stars(state: RootState, frame: Frame, name: str, seen: set[Frame]) -> Value | None:
    seen.add(frame)
    for source in reversed(frame.stars):
        if isinstance(source, External):
            if registry.knows(f"{source.dotted}.{name}"):
                return registry.named(state, f"{source.dotted}.{name}")
        elif isinstance(source, Package) and _may_export(state, source.key, name):
            scope = _scope_at(state, source.key)
            if scope and name in scope.fields:
                return member(state, source.key, name)
            if scope and scope not in seen and (found := _from_stars(state, scope, name, seen)):
                return found
    return None


def _may_export(state: RootState, key: str, name: str) -> bool:
    path = state.codebase.resolver.file_at(key)
    raw = state.codebase.project.raw(path) if path else b""
    return name.encode() in raw or b"import *" in raw


def run_import(state: RootState, node: ast.Import) -> None:
    for alias in node.names:
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        key = state.codebase.resolver.resolve(state.frame.module.path, alias.name)
        if key:
            _take_on_start(state, key)
        if key and dotted != alias.name:
            key = key.removesuffix(alias.name.removeprefix(dotted).replace(".", "/"))
        define(state, alias.asname or dotted, Package(key) if key else External(dotted), node)


def run_import_from(state: RootState, node: ast.ImportFrom) -> None:
    dotted = node.module or ""
    key = state.codebase.resolver.resolve(state.frame.module.path, dotted, node.level)
    if key:
        _take_on_start(state, key)
    for alias in node.names:
        if alias.name == "*":
            state.frame.top.stars.append(Package(key) if key else External(dotted))
            continue
        value = Imported(key, alias.name) if key else registry.named(state, f"{dotted}.{alias.name}")
        name = alias.asname or alias.name
        define(state, name, value, node)
        if value.relevance is Relevance.LAUNCH_DEPENDENT or (key and guesses.is_launch_like(alias.name)):
            state.frame.tracked_fields |= {name}


def _take_on_start(state: RootState, key: str) -> None:
    """Imports are lazy here, but one that starts the process group must take effect."""
    path = state.codebase.resolver.file_at(key)
    if path and b"init_process_group(" in state.codebase.project.raw(path):
        scope = _scope_at(state, key)
        if scope and (imported := scope.import_trace) and imported.starts:
            state.trace.started = state.logic.either(state.trace.started, imported.started)
            state.trace.starts += imported.starts
