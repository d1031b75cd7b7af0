"""What a name stands for, read from the tree alone. This serves for code that the interpreter did not enter."""

from __future__ import annotations

import ast
import builtins
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, SCOPES, chain_of, value_of
from ddpfix.query.results import Query


def bindings(query: Query, site: Site, name: str, *, unzip: bool = False) -> list[ast.AST]:
    """What the nearest scope that has a variable assigns to it, or the parameter that it is.

    `*items` stands for an item of `items`, as in a loop. With `unzip`, each target of a `zip` gets its own side.
    """
    module = site.module
    scopes = (
        one for one in module.ancestors(site.node) if isinstance(one, SCOPES) and not isinstance(one, ast.ClassDef)
    )
    tables = (
        query.codebase.memoised((scope, "bindings", unzip), partial(_bindings_in, scope, unzip)) for scope in scopes
    )
    return next((table[name] for table in tables if name in table), [])


def _bindings_in(scope: ast.AST, unzip: bool) -> dict[str, list[ast.AST]]:
    found: dict[str, list[ast.AST]] = defaultdict(list)
    pending: list[tuple[ast.AST, ast.AST | None]] = [(child, None) for child in ast.iter_child_nodes(scope)]
    while pending:
        node, source = pending.pop()
        match node:
            case ast.Name(id=name, ctx=ast.Store()):
                found[name].append(source or node)
            case ast.arg(arg=name) | ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
                found[name].append(node)
            case ast.For(iter=items) | ast.comprehension(iter=items):
                source = ast.copy_location(ast.Starred(items), items)
            case ast.Tuple(ctx=ast.Store()) if unzip and len(parts := _unpacked(source)) == len(node.elts):
                pending += zip(node.elts, parts, strict=True)
                continue
            case ast.withitem(context_expr=value) | ast.NamedExpr(value=value):
                source = value
            case ast.stmt():
                source = value_of(node)
        if not isinstance(node, SCOPES):
            pending += [(child, source) for child in ast.iter_child_nodes(node)]
    return found


def _unpacked(source: ast.AST | None) -> list[ast.expr]:
    """What the parts of a tuple get from an item of `zip(...)` or `enumerate(...)`."""
    match source:
        case ast.Starred(value=ast.Call(func=ast.Name(id="zip" | "enumerate" as name), args=given)):
            items: list[ast.expr] = [ast.copy_location(ast.Starred(one), one) for one in given]
            return items if name == "zip" else items[:1] * 2
    return []


def resolve(query: Query, site: Site) -> list[Site] | str:
    """The functions or classes of the project that `a.b.c` names, or its full name if it is a library's."""
    module, chain = site.module, chain_of(site.node)
    if not chain:
        return []
    if local := bindings(query, site, chain[0]):
        return [Site(module, node) for node in local if isinstance(node, DEFS) and len(chain) == 1]
    found = query.codebase.lookup(module, chain)
    if isinstance(found, str):
        return found
    if not found and hasattr(builtins, chain[0]):
        return ".".join(["builtins", *chain])
    return [
        one for one in found if isinstance(one.node, (*DEFS, ast.ClassDef)) and one.node.name in _ends(module, chain)
    ]


def _ends(module: Module, chain: tuple[str, ...]) -> tuple[str, ...]:
    return chain[-1], module.name_of(ast.Name(chain[-1]))


def are_classes(sites: list[Site]) -> bool:
    return bool(sites) and all(isinstance(site.node, ast.ClassDef) for site in sites)


def lineage(query: Query, cls: Site) -> list[Site | str]:
    """A class and its ancestors: those of the project, and the names of the others, which are empty if unknown."""
    found: list[Site | str] = [cls]
    for own in found:
        if isinstance(own, Site) and isinstance(own.node, ast.ClassDef):
            for base in own.node.bases:
                meant = resolve(query, Site(own.module, base))
                bases: Sequence[Site | str] = [meant] if isinstance(meant, str) else meant or [""]
                found += [one for one in bases if one not in found]
    return found


def members(query: Query, cls: Site, name: str) -> Iterator[Site]:
    """The methods and class attributes of this name, and the values that are assigned to `self.name`."""
    for own in lineage(query, cls):
        if isinstance(own, Site) and isinstance(own.node, ast.ClassDef):
            body = own.module.body(own.node)
            found = [body.members.get(name), *(store.value for store in body.stores.get(name, ()))]
            yield from (Site(own.module, node) for node in found if node)
