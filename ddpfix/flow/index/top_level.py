"""Which of an imported module's statements must run at once, and which can wait until a name that they bind is used."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ddpfix.flow import guesses
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.relevance import RelevanceIndex
from ddpfix.flow.index.symbols import imports_in
from ddpfix.flow.index.syntax import DEFS, Assignment, is_main_guard, last_name, span_of, statements, targets, value_of

_DECLARATIONS = (*DEFS, ast.ClassDef, ast.Import, ast.ImportFrom)
_CONTROL = (ast.If, ast.Try, ast.Pass, ast.Raise, ast.Assert)


class Group(NamedTuple):
    """Statements that must run together and in order: they bind one name, or read a name that several bind."""

    statements: list[ast.stmt]
    names: set[str]


def split(index: RelevanceIndex, module: Module) -> tuple[list[ast.stmt], list[Group]]:
    """The statements that run at once, and the groups that wait."""
    body = [line for line in module.tree.body if not (is_main_guard(line) and not getattr(line, "orelse", None))]
    eager: set[ast.stmt] = set()
    about_the_launch: set[str] = set()
    for line in body:
        parts = [Site(module, part) for part in statements([line])]
        is_computed = isinstance(value_of(line), ast.Call | ast.Dict)
        is_derived = not is_computed and not about_the_launch.isdisjoint(_names_read_by(module, line))
        if is_derived or any(_bears_on_launch(index, part) for part in parts):
            about_the_launch.update(_names_bound_by(line))
            eager.add(line)
        elif not all(_only_binds(part.node) for part in parts):
            eager.add(line)
    groups = _groups(module, body)
    lazy = [group for group in groups if eager.isdisjoint(group.statements)]
    waiting = {line for group in lazy for line in group.statements}
    return [line for line in body if line not in waiting], lazy


def _groups(module: Module, body: list[ast.stmt]) -> list[Group]:
    binds = {line: set(_names_bound_by(line)) for line in body}
    rebound = {name for name, count in Counter(name for line in body for name in binds[line]).items() if count > 1}
    found: dict[ast.stmt, Group] = {}  # by the last statement of each
    last: dict[str, ast.stmt] = {}
    for line in body:
        names = binds[line] | rebound.intersection(_names_read_by(module, line))
        joined = [found.pop(earlier) for earlier in {last[name] for name in names if name in last}]
        earlier_lines = sorted((one for group in joined for one in group.statements), key=span_of)
        found[line] = Group([*earlier_lines, line], names.union(*(group.names for group in joined)))
        last.update(dict.fromkeys(found[line].names, line))
    return list(found.values())


def _names_bound_by(statement: ast.stmt) -> Iterator[str]:
    for line in statements([statement]):
        if isinstance(line, (*DEFS, ast.ClassDef)):
            yield line.name
        elif isinstance(line, ast.Import | ast.ImportFrom):
            yield from (name.partition(".")[0] for name, _ in imports_in([line]) if name != "*")
        else:
            parts = (part for part in ast.iter_child_nodes(line) if isinstance(part, ast.expr | ast.withitem))
            nodes = (node for part in parts if part is not value_of(line) for node in ast.walk(part))
            yield from (node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is not ast.Load)


def _names_read_by(module: Module, statement: ast.stmt) -> Iterator[str]:
    """As it runs. The parts of a function or a class are evaluated when they are first needed."""
    for line in statements([statement]):
        if not isinstance(line, _DECLARATIONS):
            parts = (part for part in ast.iter_child_nodes(line) if isinstance(part, ast.expr))
            yield from (chain[0] for part in parts for chain in module.references(part).chains)


def _bears_on_launch(index: RelevanceIndex, site: Site) -> bool:
    """Of a statement, apart from those inside it."""
    (module, line), resolver = site, index.codebase.resolver
    if isinstance(line, ast.Import | ast.ImportFrom):
        return any(
            guesses.is_launch_like(one.name)
            or index.is_known(one.dotted)
            or index.may_start_a_group(resolver.resolve(module.path, one.module, one.level) or "")
            for _, one in imports_in([line])
        )
    if isinstance(line, ast.If):
        return index.is_marked(Site(module, line.test))
    if (value := value_of(line)) is None:
        return False
    may_start = isinstance(value, ast.Call) and index.may_start_a_group(resolver.key_of(module.path))
    return index.is_marked(site) or (may_start and index.is_maker(Site(module, value)))


def _only_binds(line: ast.AST) -> bool:
    """Whether a statement, apart from those inside it, has no effect that the analysis follows but on its own names."""
    if isinstance(line, ast.ClassDef):
        return not registering_decorators(line)
    if isinstance(line, ast.ImportFrom):
        return line.names[0].name != "*"
    if isinstance(line, ast.Expr):
        return isinstance(line.value, ast.Constant) or guesses.only_reports(last_name(line.value))
    if isinstance(line, Assignment):
        return all(isinstance(target, ast.Name) for target in targets(line))
    return isinstance(line, _DECLARATIONS + _CONTROL)


def registering_decorators(cls: ast.ClassDef) -> list[ast.expr]:
    """Those of a hook. A registry of models is left unknown: we would see only the files that happen to be parsed."""
    is_hook = all(guesses.is_hook_class(last_name(base)) for base in cls.bases)
    return [one for one in cls.decorator_list if is_hook and guesses.registers(last_name(one))]
