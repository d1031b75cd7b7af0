"""Variables and imports."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator
from contextlib import contextmanager

from ddpfix.flow import expressions, library, naming, operators, outside, statements, uses
from ddpfix.flow.conditions import Sort
from ddpfix.flow.facts import Episode
from ddpfix.flow.frames import Frame
from ddpfix.flow.modules import Module, Site, is_main_guard
from ddpfix.flow.naming import Sense
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    Choice,
    Const,
    Deferred,
    External,
    Imported,
    Kind,
    Object,
    Package,
    Unbound,
    Value,
    Weight,
    data,
)

_POSITION = (
    "frame",
    "episode",
    "path",
    "ruled_out",
    "attempts",
    "loops",
    "waiting",
    "parting",
    "grad",
    "is_past_a_crash",
    "journal",
)
"""What `Run.begin` sets."""
_LAZY = (Imported, Deferred)
_BUILTINS = {name: External(f"builtins.{name}") for name in dir(builtins)}


def find(run: Run, frame: Frame, name: str) -> Value | None:
    """What a name holds in a scope or those around it."""
    while (found := frame.fields.get(name)) is None and frame.outer:
        frame = frame.outer
    if found is None and frame.stars and name not in _BUILTINS:
        found = _from_stars(run, frame, name, set())
    return _settle(run, frame, name) if type(found) in _LAZY else found


def _settle(run: Run, scope: Frame, name: str) -> Value:
    lazy = scope.fields.pop(name)  # so that a cycle ends
    scope.fields[name] = found = resolve(run, lazy)
    return found


def read(run: Run, node: ast.Name) -> Value:
    found = run.frame.fields.get(node.id)
    if found is None or type(found) in _LAZY:
        found = find(run, run.frame, node.id)
    if found is None:
        return _BUILTINS.get(node.id) or outside.field_of(run, run.frame.top, node.id)
    return uses.bound(run, node, found) if type(found) is Choice else found


def bind(run: Run, name: str, value: Value, node: ast.AST) -> None:
    frame = run.frame.declared.get(name, run.frame)
    value = christen(run, name, value)
    if frame is run.frame and not frame.nesting:
        run.replace(frame, name, value)
        return
    if frame is not run.frame and value.weight is Weight.CARGO:
        run.relevance.shared.add((frame.module.path.stem, name))
    if type(frame.fields.get(name)) in _LAZY:
        _settle(run, frame, name)
    run.write(frame, name, value, lambda: Unbound(run.site(node), run.path))


def define(run: Run, name: str, value: Value, node: ast.AST) -> None:
    """Bind an import, a function or a class. Under a condition too, a first one counts as always there."""
    if name in run.frame.fields and run.frame.nesting:
        bind(run, name, resolve(run, value), node)
    else:
        run.frame.fields[name] = value


def christen(run: Run, name: str, value: Value) -> Value:
    """Let the name that an unknown value is given say what it is."""
    if not naming.is_telling(name):
        return value
    if type(value) is Const:
        if value.value is False and naming.is_ema(name):
            # Keep both arms in sight, so that the EMA which this turns off is seen.
            turned_on = run.logic.atom(Sort.OPTION, name)
            run.rule_out(turned_on)
            return run.flag(turned_on)
        return value
    sense = naming.sense_of(name)
    is_unknown = type(value) is Object and value.kind is Kind.UNKNOWN and not value.marks
    if sense in (Sense.MAIN, Sense.DISTRIBUTED) and (is_unknown or (type(value) is Choice and not value.weight)):
        meant, said = outside.unknown(run, name), operators.truth(run, value)
        without, means = run.logic.without, operators.truth(run, meant)
        run.rule_out(run.logic.either(without(said, means), without(means, said)))
        return meant
    if isinstance(value, Object):
        if is_unknown and sense:
            return outside.unknown(run, name)
        if naming.is_ema(name) and not naming.is_ema(value.label):
            value.label = f"{value.label} {name}"
        elif is_unknown and naming.is_launch_like(name) and not value.fields:
            value.is_launch_like = True
    return value


def evaluate_in(run: Run, scope: Frame, node: ast.expr) -> Value:
    """Evaluate a default, a decorator or a base class where it was written."""
    if isinstance(node, ast.Constant):
        constant = Const(node.value)
        constant.site = Site(scope.module, node) if node.value is None else None
        return constant
    with elsewhere(run, scope):
        return expressions.evaluate(run, node)


@contextmanager
def elsewhere(run: Run, frame: Frame) -> Iterator[Episode]:
    """Run code as at import time: apart from the current path, and for good."""
    saved = {name: getattr(run, name) for name in _POSITION}
    run.begin(frame, Episode(is_script=True))
    try:
        yield run.episode
    finally:
        for name, value in saved.items():
            setattr(run, name, value)


def scope_of(run: Run, module: Module) -> Frame:
    """A module's variables, as an importer sees them."""
    if module not in run.scopes:
        frame = run.scopes[module] = Frame(module)
        frame.fields["__name__"] = Const(module.path.stem)
        with elsewhere(run, frame) as frame.import_episode:
            for statement in module.tree.body:
                _run_at_import(run, frame, statement)
    return run.scopes[module]


def _run_at_import(run: Run, frame: Frame, statement: ast.stmt) -> None:
    if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
        is_new = len(statement.targets) == 1 and target.id not in frame.fields
        if (
            is_new
            and isinstance(statement.value, ast.Call | ast.Dict)
            and not run.relevance.is_marked(frame.module, statement)
        ):
            frame.fields[target.id] = Deferred(frame, statement.value)
            return
    if not is_main_guard(statement) or vars(statement)["orelse"]:
        statements.run_block(run, [statement])


def _scope_at(run: Run, key: str) -> Frame | None:
    path = run.codebase.file_at(key)
    module = run.codebase.module(path) if path else None
    return scope_of(run, module) if module else None


def member(run: Run, key: str, name: str) -> Value:
    """A name in a module or a package of the project."""
    below = f"{key}/{name}"
    scope = _scope_at(run, key)
    found = scope.fields.get(name) if scope else None
    if scope and type(found) in _LAZY:
        found = _settle(run, scope, name)
    if found is None and run.codebase.exists(below):
        return Package(below)
    if found is None and scope:
        found = _from_stars(run, scope, name, set())
    return found or outside.unknown(run, name)


def store_member(run: Run, key: str, name: str, value: Value) -> None:
    if scope := _scope_at(run, key):
        member(run, key, name)
        if value.weight is Weight.CARGO:
            run.relevance.shared.add((scope.module.path.stem, name))
        run.write(scope, name, value, data)


def resolve(run: Run, value: Value) -> Value:
    if isinstance(value, Deferred):
        return evaluate_in(run, value.scope, value.node)
    return member(run, value.key, value.name) if isinstance(value, Imported) else value


def _from_stars(run: Run, frame: Frame, name: str, seen: set[Frame]) -> Value | None:
    seen.add(frame)
    for source in reversed(frame.stars):
        if isinstance(source, External):
            if library.knows(f"{source.dotted}.{name}"):
                return library.named(run, f"{source.dotted}.{name}")
        elif isinstance(source, Package) and _may_export(run, source.key, name):
            scope = _scope_at(run, source.key)
            if scope and name in scope.fields:
                return member(run, source.key, name)
            if scope and scope not in seen and (found := _from_stars(run, scope, name, seen)):
                return found
    return None


def _may_export(run: Run, key: str, name: str) -> bool:
    path = run.codebase.file_at(key)
    raw = run.codebase.project.raw(path) if path else b""
    return name.encode() in raw or b"import *" in raw


def run_import(run: Run, node: ast.Import) -> None:
    for alias in node.names:
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        key = run.codebase.resolve(run.frame.module.path, alias.name)
        if key:
            _take_on_start(run, key)
        if key and dotted != alias.name:
            key = key.removesuffix(alias.name.removeprefix(dotted).replace(".", "/"))
        define(run, alias.asname or dotted, Package(key) if key else External(dotted), node)


def run_import_from(run: Run, node: ast.ImportFrom) -> None:
    dotted = node.module or ""
    key = run.codebase.resolve(run.frame.module.path, dotted, node.level)
    if key:
        _take_on_start(run, key)
    for alias in node.names:
        if alias.name == "*":
            run.frame.top.stars.append(Package(key) if key else External(dotted))
            continue
        value = Imported(key, alias.name) if key else library.named(run, f"{dotted}.{alias.name}")
        name = alias.asname or alias.name
        define(run, name, value, node)
        if value.weight is Weight.FLAG or (key and naming.is_launch_like(alias.name)):
            run.frame.hot |= {name}


def _take_on_start(run: Run, key: str) -> None:
    """Imports are lazy here, but one that starts the process group must take effect."""
    path = run.codebase.file_at(key)
    if path and b"init_process_group(" in run.codebase.project.raw(path):
        scope = _scope_at(run, key)
        if scope and (imported := scope.import_episode) and imported.starts:
            run.episode.started = run.logic.either(run.episode.started, imported.started)
            run.episode.starts += imported.starts
