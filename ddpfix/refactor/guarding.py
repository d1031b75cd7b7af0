"""Guarding the use of an object that only some ranks have."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from itertools import takewhile

from codemods.edits import Guard, Insert
from ddpfix.findings import FileEdit
from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Forward, GroupCall, Use
from ddpfix.flow.domain.values import Object, Unbound, possible
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import SCOPES, holds, last_name, span_of, targets
from ddpfix.libraries.schema import words
from ddpfix.query.diagnostics import quote
from ddpfix.query.results import Query
from ddpfix.refactor import editing, effects
from ddpfix.refactor.editing import Suggestion

# Objects that only watch the training. Skipping a call on anything else may skip work that the rank needs.
_OBSERVERS = words("""
    aim bar board callback checkpointer clearml comet csv dashboard ema exp experiment f file fp history log logfile
    logger loggers logging logs meter meters metrics mlflow monitor neptune pbar plotter prof profiler progress
    recorder reporter results run saver stats summary tb tensorboard timer tqdm tracker trange visdom visualizer vis
    viz wandb writer
""")
_CHANGES_ITS_ARGUMENT = re.compile(r"copy_to|restore|swap|apply|resume|^load(?!_state_dict)|assign|^store$")


def guard(query: Query, uses: Sequence[Use], is_by_rank: bool) -> Suggestion:
    use, module = uses[0], uses[0].point.module
    statement, name = module.statement_of(use.point.node), quote(use.expression)
    if obstacle := _obstacle(query, uses, statement, is_by_rank):
        return None, obstacle
    edits = editing.edits_in(module, Guard(span_of(statement), f"{ast.unparse(use.expression)} is not None"))
    bindings = bindings_to_none(query, uses)
    if bindings is None:
        return None, f"Put this under the test that creates {name}. Binding it to None would change other code."
    first = "Bind it to None first, and run" if bindings else "Run"
    return editing.fix_of("safe", edits + bindings), f"{first} the statement only where {name} is not None."


def bindings_to_none(query: Query, uses: Sequence[Use]) -> list[FileEdit] | None:
    """The edits that bind what may be unbound here; None if one of them would not be safe."""
    sites = {option.site: None for use in uses for option in possible(use.subject) if isinstance(option, Unbound)}
    bindings = [_bind_none(query, site) for site in sites]
    return None if None in bindings else [edit for binding in bindings for edit in binding or ()]


def _obstacle(query: Query, uses: Sequence[Use], statement: ast.stmt, is_by_rank: bool) -> str | None:
    use = uses[0]
    name, own = quote(use.expression), own_calls(use.point.module, use.expression, statement)
    if own is None or not editing.is_plain_reference(use.expression):
        return (
            f"The statement does more than act on {name}: skipping it would take a name or a step that later code "
            "needs. Give it a fallback, or move it and what depends on it under the same test."
        )
    for visit in uses:
        if work := effects.shared_work(visit.point, statement):
            what = (
                f"{work.name}()"
                if isinstance(work, GroupCall)
                else "a forward pass"
                if isinstance(work, Forward)
                else "a training step"
            )
            return f"A guard would also skip {what}, which every rank must run. Do that first, then guard the rest."
    if impure := effects.impure_part(query, use.point.frame, statement, own):
        return f"A guard would also skip {quote(impure)}. Compute that first, then guard the rest."
    labels = [option.label for visit in uses for option in possible(visit.subject) if isinstance(option, Object)]
    if all(guesses.pieces(label).isdisjoint(_OBSERVERS) for label in (last_name(use.expression), *labels)):
        return (
            f"Guard the statement if the other ranks can do without it. If they need it, create {name} on every rank."
        )
    if is_by_rank and any(_CHANGES_ITS_ARGUMENT.search(last_name(call)) for call in own):
        return "This may change the model, and on one rank alone the ranks would drift apart. Do it on every rank."
    return None


def own_calls(module: Module, subject: ast.expr, statement: ast.stmt) -> list[ast.Call] | None:
    """The calls on `subject`, if all that the statement does is to call it or to store in it; else None."""
    calls, top = [], subject
    while isinstance(parent := module.parent(top), ast.Attribute | ast.Subscript | ast.Call):
        if top is not (parent.func if isinstance(parent, ast.Call) else parent.value):
            break
        calls += [parent] if isinstance(parent, ast.Call) else []
        top = parent
    if top is subject:
        return None
    if isinstance(statement, ast.Expr):
        return calls if statement.value is top else None
    return calls if list(targets(statement)) == [top] else None


def _bind_none(query: Query, site: Site) -> list[FileEdit] | None:
    """Bind a variable or a field to None, above the test under which it is assigned."""
    module, target = site
    if not isinstance(target, ast.Name | ast.Attribute) or _is_asked_about(query, site):
        return None
    anchor = _declaring_function(site) or _outermost_test(module, target)
    if anchor is None or _is_assigned_earlier(module, anchor, target):
        return None
    return editing.edits_in(module, Insert(span_of(anchor), f"{ast.unparse(target)} = None"))


def _declaring_function(site: Site) -> ast.stmt | None:
    """For a name under `global`, the top-level statement that holds its function."""
    module, target = site
    declarations = (line for line in ast.walk(module.scope_of(target)) if isinstance(line, ast.Global))
    if module.scope_of(target) is not module.tree and any(last_name(target) in line.names for line in declarations):
        return next(line for line in module.tree.body if holds(line, target))
    return None


def _outermost_test(module: Module, target: ast.expr) -> ast.stmt | None:
    found = None
    for above in takewhile(lambda node: not isinstance(node, SCOPES), module.ancestors(target)):
        if isinstance(above, ast.If | ast.For | ast.While | ast.Try) and not _holds_every_mention(
            module, above, target
        ):
            found = above
    return found


def _mentions(module: Module, target: ast.expr) -> list[ast.expr]:
    text = ast.unparse(target)
    scope = module.scope_of(target) if isinstance(target, ast.Name) else module.tree
    return [node for node in ast.walk(scope) if isinstance(node, type(target)) and ast.unparse(node) == text]


def _holds_every_mention(module: Module, statement: ast.stmt, target: ast.expr) -> bool:
    is_guard = isinstance(statement, ast.If) and "__name__" in editing.names_in(statement.test)
    return is_guard or (
        not isinstance(statement, ast.For | ast.While)
        and all(holds(statement, node) for node in _mentions(module, target))
    )


def _is_assigned_earlier(module: Module, anchor: ast.stmt, target: ast.expr) -> bool:
    """Then None would overwrite a value. So it would if a method other than the constructor ran twice."""
    scope = module.scope_of(target)
    if f"nonlocal {last_name(target)}" in module.text:
        return True
    if isinstance(target, ast.Attribute) and vars(scope).get("name") not in ("__init__", "__post_init__"):
        return True
    stores = [node for node in _mentions(module, target) if isinstance(vars(node)["ctx"], ast.Store)]
    return any(module.scope_of(node) is scope and node.lineno < anchor.lineno for node in stores)


def _is_asked_about(query: Query, site: Site) -> bool:
    """Whether the program tells "unbound" from None, by `hasattr`, `locals()` or a handler."""
    name = last_name(site.node)
    if isinstance(site.node, ast.Name):
        return bool(re.search(rf"['\"]{name}['\"] (not )?in |except .*(NameError|UnboundLocalError)", site.module.text))
    asks = re.compile(
        rf"(hasattr|getattr)\([^()]*['\"]{name}['\"]|['\"]{name}['\"] (not )?in .*(__dict__|vars\(|dir\()"
    )
    paths = {*query.codebase.containing(f'"{name}"'), *query.codebase.containing(f"'{name}'")}
    return any(asks.search(query.codebase.project.text(path)) for path in paths)
