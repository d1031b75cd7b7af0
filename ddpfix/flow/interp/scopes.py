"""Variables and imports."""

from __future__ import annotations

import ast
import builtins
from functools import partial
from itertools import starmap

from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Deferred, Frame, unknown
from ddpfix.flow.domain.values import Case, Const, External, Guarded, Imported, Package, Relevance, Unbound, Value
from ddpfix.flow.index import top_level
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.relevance import RelevanceIndex
from ddpfix.flow.interp import attributes, expressions, inputs, statements
from ddpfix.flow.interp.state import RootState

_LAZY = (Imported, Deferred)
_BUILTINS = {name: External(f"builtins.{name}") for name in dir(builtins)}


def find(state: RootState, frame: Frame, name: str) -> Value | None:
    """What a name holds in a scope or those around it."""
    while (found := frame.fields.get(name)) is None and frame.outer:
        frame = frame.outer
    if found is None and frame.stars and name not in _BUILTINS:
        found = _from_stars(state, frame, name, set())
    return _settle(state, frame, name) if type(found) in _LAZY else found


def own(state: RootState, scope: Frame, name: str) -> Value | None:
    """What a name holds in this very scope."""
    found = scope.fields.get(name)
    return _settle(state, scope, name) if type(found) in _LAZY else found


def _settle(state: RootState, scope: Frame, name: str) -> Value | None:
    lazy = scope.fields.pop(name)  # so that a cycle ends
    if isinstance(lazy, Deferred):
        _run_deferred(state, scope, lazy)
        return own(state, scope, name)
    scope.fields[name] = found = resolve(state, lazy)
    return found


def _run_deferred(state: RootState, scope: Frame, deferred: Deferred) -> None:
    for name in deferred.names:
        scope.fields.pop(name, None)
    interrupted, scope.nesting = (scope.nesting, scope.running), 0
    with state.elsewhere(scope):
        statements.run_block(state, deferred.statements)
    scope.nesting, scope.running = interrupted


def read(state: RootState, node: ast.Name) -> Value:
    found = state.frame.fields.get(node.id)
    if found is None or type(found) in _LAZY:
        found = find(state, state.frame, node.id)
    if found is None:
        return _BUILTINS.get(node.id) or inputs.field_of(state, state.frame.top, node.id)
    return bound(state, node, found) if type(found) is Guarded else found


def bound(state: RootState, node: ast.expr, value: Guarded) -> Value:
    """Read a variable or a field, which raises where it is unbound."""
    cases = state.feasible(value)
    if len(cases) == 1 and value.relevance is not Relevance.TRACKED and type(cases[0].value) is not Unbound:
        return cases[0].value
    unbound = [case for case in cases if type(case.value) is Unbound]
    if not unbound:
        return state.narrow(value)
    if value.relevance:
        state.record(Use(state.point(node), Access.NAME, "", value, node))
        for case in unbound:
            state.fail(case.when, "NameError" if isinstance(node, ast.Name) else "AttributeError")
    cases = [case for case in value.cases if type(case.value) is not Unbound]
    if value.relevance is Relevance.TRACKED and state.frame.module.is_passed_on(node):
        # Go on as if it had been bound to None, to see what that would lead to.
        cases += [Case(case.when, state.none(node)) for case in unbound]
    return state.narrow(state.choose(cases))


def bind(state: RootState, name: str, value: Value, node: ast.AST) -> None:
    frame = state.frame.declared.get(name, state.frame)
    value = state.hooks.bind(state, name, value, node) or value
    if frame is state.frame and not frame.nesting:
        state.replace(frame, name, value)
        return
    if frame is not state.frame and value.relevance is Relevance.TRACKED:
        state.tracked_globals.add((frame.module.path.stem, name))
    own(state, frame, name)
    state.write(frame, name, value, lambda: Unbound(state.site(node), state.path))


def define(state: RootState, name: str, value: Value, node: ast.AST) -> None:
    """Bind an import, a function or a class. Under a condition too, a first one counts as always there."""
    if name in state.frame.fields and state.frame.nesting:
        bind(state, name, resolve(state, value), node)
    else:
        state.frame.fields[name] = value


def evaluate_in(state: RootState, scope: Frame, node: ast.expr) -> Value:
    """Evaluate a default, a decorator or a base class where it was written."""
    if isinstance(node, ast.Constant):
        constant = Const(node.value)
        constant.site = Site(scope.module, node) if node.value is None else None
        return constant
    with state.elsewhere(scope):
        return expressions.evaluate(state, node)


def scope_of(state: RootState, module: Module) -> Frame:
    """A module's variables, as an importer sees them."""
    if module not in state.scopes:
        frame = state.scopes[module] = Frame(module)
        eager, deferred = state.codebase.memoised((module, "top level"), partial(_top_level, state.index, module))
        frame.fields.update(deferred, __name__=Const(module.path.stem))
        frame.is_imported = True
        state.program.add(module)
        with state.elsewhere(frame) as state.import_traces[frame]:
            statements.run_block(state, eager)
    return state.scopes[module]


def _top_level(index: RelevanceIndex, module: Module) -> tuple[list[ast.stmt], dict[str, Value]]:
    eager, lazy = top_level.split(index, module)
    return eager, {name: deferred for deferred in starmap(Deferred, lazy) for name in deferred.names}


def scope_at(state: RootState, key: str) -> Frame | None:
    module = state.codebase.module_at(key)
    return scope_of(state, module) if module else None


def member(state: RootState, key: str, name: str) -> Value:
    """A name in a module or a package of the project."""
    if dotted := state.index.as_installed(state.program.start, key, name):
        return attributes.external(state, dotted)
    key, name = _origin(state, key, name)
    below = f"{key}/{name}"
    scope = scope_at(state, key)
    found = own(state, scope, name) if scope else None
    if found is None and state.codebase.resolver.exists(below):
        return Package(below)
    if found is None and scope:
        found = _from_stars(state, scope, name, set())
    return found or inputs.named(state, name)


def _origin(state: RootState, key: str, name: str) -> tuple[str, str]:
    """Go past the `__init__.py` files that only hand a name on. A library's may import a thousand others."""
    codebase, seen = state.codebase, set()
    while (key, name) not in seen and (module := codebase.module_at(key)) and module.path.stem == "__init__":
        seen.add((key, name))
        one = None if module in state.scopes else module.reexports.get(name)
        source = one and codebase.resolver.resolve(module.path, one.module, one.level)
        if one and source:
            state.program.add(module)
            key, name = source, one.name
    return key, name


def store_member(state: RootState, key: str, name: str, value: Value) -> None:
    if scope := scope_at(state, key):
        member(state, key, name)
        if value.relevance is Relevance.TRACKED:
            state.tracked_globals.add((scope.module.path.stem, name))
        state.write(scope, name, value, unknown)


def resolve(state: RootState, value: Value) -> Value:
    return member(state, value.key, value.name) if isinstance(value, Imported) else value


def _from_stars(state: RootState, frame: Frame, name: str, seen: set[Frame]) -> Value | None:
    seen.add(frame)
    for source in reversed(frame.stars):
        if isinstance(source, External):
            if state.index.is_known(f"{source.dotted}.{name}"):
                return attributes.external(state, f"{source.dotted}.{name}")
        elif isinstance(source, Package) and _may_export(state, source.key, name):
            scope = scope_at(state, source.key)
            if scope and name in scope.fields:
                return member(state, source.key, name)
            if scope and scope not in seen and (found := _from_stars(state, scope, name, seen)):
                return found
    return None


def _may_export(state: RootState, key: str, name: str) -> bool:
    path = state.codebase.resolver.file_at(key)
    return path is not None and state.codebase.may_export(path, name)


def run_import(state: RootState, node: ast.Import) -> None:
    for alias in node.names:
        dotted = alias.name if alias.asname else alias.name.partition(".")[0]
        key = state.codebase.resolver.resolve(state.frame.module.path, alias.name)
        if key:
            state.hooks.on_import(state, key)
        if key and dotted != alias.name:
            key = key.removesuffix(alias.name.removeprefix(dotted).replace(".", "/"))
        define(state, alias.asname or dotted, Package(key) if key else External(dotted), node)


def run_import_from(state: RootState, node: ast.ImportFrom) -> None:
    dotted = node.module or ""
    key = state.codebase.resolver.resolve(state.frame.module.path, dotted, node.level)
    if key:
        state.hooks.on_import(state, key)
    for alias in node.names:
        if alias.name == "*":
            state.frame.top.stars.append(Package(key) if key else External(dotted))
            continue
        value = Imported(key, alias.name) if key else attributes.external(state, f"{dotted}.{alias.name}")
        name = alias.asname or alias.name
        define(state, name, value, node)
        if value.relevance is Relevance.LAUNCH_DEPENDENT or (key and guesses.is_launch_like(alias.name)):
            state.frame.tracked_fields |= {name}
