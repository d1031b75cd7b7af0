"""Where the value of an expression comes from, as far as the tree shows: what made it, and who else holds it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import DEFS, is_self, last_name, statements, value_of
from ddpfix.libraries import purity
from ddpfix.libraries.purity import Purity
from ddpfix.query import definitions
from ddpfix.query.results import Query

Maker = Site | str
"""A class of the project, or the full name of a library's callable. Empty if unknown."""

_DEEPEST = 10
_COMPUTED = (ast.Constant, ast.JoinedStr, ast.BinOp, ast.UnaryOp, ast.Compare, ast.Lambda)
_DISPLAYS = (ast.List, ast.Tuple, ast.Dict, ast.Set, ast.ListComp, ast.DictComp, ast.SetComp, ast.GeneratorExp)


class Scope(NamedTuple):
    """What is known of the code that is being read."""

    query: Query
    cls: Site | None = None
    """The class of `self`."""
    own: frozenset[str] = frozenset()
    """The parameters that nothing else holds."""
    depth: int = 0
    subject: tuple[ast.AST, tuple[Maker, ...]] | None = None
    """An expression that counts as its own, with what made its value."""

    def makers(self, site: Site, steps: int = 0) -> list[Maker]:
        module, node = site
        if self.subject and node is self.subject[0]:
            return list(self.subject[1])
        if steps > _DEEPEST or isinstance(node, ast.Constant):
            return [""] * (steps > _DEEPEST)
        if isinstance(node, _COMPUTED + _DISPLAYS):
            return ["builtins.list"] if isinstance(node, _DISPLAYS) else [""]
        if self.cls and (is_self(node) or (isinstance(node, ast.Call) and last_name(node.func) == "super")):
            return [self.cls]
        callee = node.func if isinstance(node, ast.Call) else node
        found = definitions.resolve(self.query, Site(module, callee))
        if isinstance(found, str):
            return [found]
        if found and callee is not node:
            results = (maker for one in found for result in _results(one) for maker in self.makers(result, steps + 1))
            return [*(one for one in found if isinstance(one.node, ast.ClassDef)), *results]
        if isinstance(callee, ast.Attribute):
            holders = self.makers(Site(module, callee.value), steps + 1)
            return [one for holder in holders for one in self._of_part(holder, callee.attr, callee is node, steps + 1)]
        return [maker for source in self._sources(site) for maker in self.makers(source, steps + 1)] or [""]

    def _of_part(self, holder: Maker, name: str, is_field: bool, steps: int) -> list[Maker]:
        """The parts of a library's object count as that object."""
        if isinstance(holder, str):
            return [holder if is_field else ""]
        values = definitions.members(self.query, holder, name) if is_field else ()
        return [maker for value in values for maker in Scope(self.query, holder).makers(value, steps)] or [""]

    def _sources(self, site: Site) -> list[Site]:
        """The expressions whose value this one may have."""
        module, node = site
        if isinstance(node, ast.IfExp | ast.BoolOp):
            return [
                Site(module, one) for one in (node.values if isinstance(node, ast.BoolOp) else [node.body, node.orelse])
            ]
        if not isinstance(node, ast.Name) or not isinstance(node.ctx, ast.Load):
            return []
        if bound := definitions.bindings(self.query, site, node.id):
            return [Site(module, one) for one in bound]
        imported = self.query.codebase.lookup(module, (node.id,))
        return (
            [] if isinstance(imported, str) else [Site(one.module, value_of(one.node) or one.node) for one in imported]
        )

    def owns(self, site: Site, with_parts: bool = False, seen: tuple[ast.AST, ...] = ()) -> bool:
        """Whether a change to a value, or `with_parts` to anything in it, stays within the subject and new values."""
        module, node = site
        if isinstance(node, _COMPUTED) or node in seen or (self.subject and node is self.subject[0]):
            return True

        def owns(*parts: ast.AST | None, deeply: bool = True) -> bool:
            return all(self.owns(Site(module, part), deeply, (*seen, node)) for part in parts if part)

        match node:
            case ast.Name(id=name) if self.depth:
                bound = definitions.bindings(self.query, site, name, unzip=True)
                is_local = bool(bound) and module.scope_of(node) is not module.tree and name not in module.definitions
                return is_local and owns(*bound, deeply=with_parts)
            case ast.arg(arg=name):
                return name in self.own
            case ast.Attribute(value=holder, attr=name):
                classes = [one for one in self.makers(Site(module, holder)) if isinstance(one, Site)]
                return owns(holder) and all(
                    Scope(self.query, cls, frozenset({"self"}), 1).owns(value, with_parts, (*seen, node))
                    for cls in classes
                    for value in definitions.members(self.query, cls, name)
                )
            case ast.Subscript(value=holder) | ast.Starred(value=holder):
                return owns(holder)
            case ast.IfExp():
                return owns(node.body, node.orelse, deeply=with_parts)
            case ast.Call():
                found = definitions.resolve(self.query, Site(module, node.func))
                if isinstance(node.func, ast.Attribute) and not found:
                    return purity.of_method(node.func.attr) is Purity.COPIES or owns(node.func.value)
                if isinstance(found, str) and purity.of_function(found) in (Purity.COPIES, Purity.OBSERVER):
                    return True
                is_new = (
                    found.startswith(("builtins.", "collections."))
                    if isinstance(found, str)
                    else definitions.are_classes(found)
                )
                return (is_new and not with_parts) or owns(*node.args, *(word.value for word in node.keywords))
        return isinstance(node, _DISPLAYS) and (not with_parts or owns(*_items(node)))


def _items(display: ast.AST) -> list[ast.AST]:
    return [child for child in ast.iter_child_nodes(display) if isinstance(child, ast.expr)]


def _results(function: Site) -> Iterator[Site]:
    lines = statements(function.node.body) if isinstance(function.node, DEFS) else ()
    return (Site(function.module, line.value) for line in lines if isinstance(line, ast.Return) and line.value)
