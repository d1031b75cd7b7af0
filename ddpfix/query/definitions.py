"""What a name stands for, read from the tree alone. This serves for code that the interpreter did not enter."""

from __future__ import annotations

import ast
import builtins
from collections.abc import Iterator, Sequence

from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, chain_of, value_of
from ddpfix.query.results import Query


def bindings(site: Site, name: str) -> list[ast.AST]:
    """What the nearest scope that has a variable assigns to it or loops over for it, or the parameter that it is."""
    module, scope = site
    while scope is not module.tree:
        scope = module.scope_of(scope)
        binders = (node for node in module.find(name, scope) if _binds(node) and module.scope_of(node) is scope)
        if not isinstance(scope, ast.ClassDef) and (found := [_bound_to(module, node) for node in binders]):
            return found
    return []


def _binds(node: ast.AST) -> bool:
    return isinstance(node, (ast.arg, *DEFS)) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))


def _bound_to(module: Module, target: ast.AST) -> ast.AST:
    for above in module.ancestors(target) if isinstance(target, ast.Name) else ():
        match above:
            case ast.For(iter=source) | ast.comprehension(iter=source) | ast.withitem(context_expr=source):
                return ast.copy_location(ast.Starred(source), source) if not isinstance(above, ast.withitem) else source
            case ast.stmt():
                return value_of(above) or target
    return target


def resolve(query: Query, site: Site) -> list[Site] | str:
    """The functions or classes of the project that `a.b.c` names, or its full name if it is a library's."""
    module, chain = site.module, chain_of(site.node)
    if not chain:
        return []
    if local := bindings(site, chain[0]):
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
