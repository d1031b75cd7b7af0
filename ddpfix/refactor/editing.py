"""Small helpers for describing edits."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Sequence
from itertools import chain, count

from codemods.edits import AddImport, Edit, Rewrite
from ddpfix.findings import FileEdit, Fix, Safety
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import identifier_of, span_of

Suggestion = tuple[Fix | None, str]
"""A fix if there is one, and the advice that goes with it."""


def edits_in(module: Module, *edits: Edit) -> list[FileEdit]:
    return [FileEdit(module.path, edit) for edit in edits]


def fix_of(safety: Safety, edits: Iterable[FileEdit]) -> Fix:
    return Fix(safety, tuple(dict.fromkeys(edits)))


def rewrite(site: Site, template: str, kept: ast.AST | None = None) -> list[FileEdit]:
    return edits_in(site.module, Rewrite(span_of(site.node), template, span_of(kept) if kept else None))


def is_plain_reference(node: ast.AST) -> bool:
    """Whether an expression can be written twice: `a.b["c"]`, but nothing that calls."""
    if isinstance(node, ast.Subscript):
        return isinstance(node.slice, ast.Constant | ast.Name) and is_plain_reference(node.value)
    return is_plain_reference(node.value) if isinstance(node, ast.Attribute) else isinstance(node, ast.Name)


def names_in(node: ast.AST) -> set[str]:
    """Every variable that is bound or used below a node."""
    return {name for part in ast.walk(node) if _is_variable(part) and (name := identifier_of(part))}


def _is_variable(node: ast.AST) -> bool:
    return not isinstance(node, ast.Attribute | ast.Constant | ast.keyword)


def free_name(modules: Sequence[Module], *wishes: str) -> str:
    def is_free(name: str) -> bool:
        found = (node for module in modules for node in module.find(name))
        return not any(_is_variable(node) and identifier_of(node) == name for node in found)

    return next(filter(is_free, chain(wishes, (f"{wishes[0]}_{number}" for number in count(2)))))


def imported(module: Module, source: str, name: str) -> tuple[str, list[FileEdit]]:
    """How a file can spell `source.name`, and the import to add if it needs one."""
    for line in module.tree.body:
        for alias in line.names if isinstance(line, ast.Import | ast.ImportFrom) else ():
            dotted = f"{line.module}.{alias.name}" if isinstance(line, ast.ImportFrom) else alias.name
            spelling = alias.asname or alias.name
            leads_there = f"{source}.{name}.".startswith(f"{dotted}.") and dotted.count(".") >= source.count(".")
            if leads_there and not is_rebound(module, spelling):
                return spelling + f"{source}.{name}".removeprefix(dotted), []
    free = free_name([module], name, f"{source.rpartition('.')[2]}_{name}")
    return free, edits_in(module, AddImport(f"from {source} import {name}" + (f" as {free}" if free != name else "")))


def is_rebound(module: Module, name: str) -> bool:
    return name in module.references(module.tree).variables


def is_discarded(site: Site) -> bool:
    """Whether an expression is a statement of its own."""
    return isinstance(site.module.parent(site.node), ast.Expr)


def call_around(site: Site) -> ast.Call | None:
    """The call whose callee this is."""
    parent = site.module.parent(site.node)
    return parent if isinstance(parent, ast.Call) and parent.func is site.node else None


def import_of(module: Module, package: str) -> list[FileEdit]:
    """`import package`, unless the file has that name already."""
    aliases = (alias for line in module.tree.body if isinstance(line, ast.Import) for alias in line.names)
    is_there = any(alias.name.partition(".")[0] == package and alias.asname is None for alias in aliases)
    return [] if is_there else edits_in(module, AddImport(f"import {package}"))
