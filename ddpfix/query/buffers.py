"""Whether a model has buffers, which DDP broadcasts in its forward."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile

from ddpfix.flow import guesses
from ddpfix.flow.domain.objects import Object, inner_models
from ddpfix.flow.domain.values import Value
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import DEFS, chain_of, is_literal
from ddpfix.libraries import torch
from ddpfix.query import definitions
from ddpfix.query.results import Query

_MOST_DEFINITIONS = 200


def sign_of_buffers(query: Query, model: Value) -> Site | None:
    """Where the model gets a buffer; if its class is unknown, where a class that it may be does."""
    known = query.once(_signs)
    for bare in inner_models(model):
        if bare not in known:
            makers = _makers(query, bare)
            is_open = not makers or _is_built_around_an_input(query, bare)
            known[bare] = _search(query, makers) or (query.once(_in_any_class) if is_open else None)
        if known[bare]:
            return known[bare]
    return None


def _signs(query: Query) -> dict[Value, Site | None]:
    return {}


def _makers(query: Query, model: Value) -> list[Site]:
    """The model's class, and the call that made it, whose arguments may be layers."""
    call = [model.site] if model.site and isinstance(model.site.node, ast.Call) else []
    if isinstance(model, Object) and model.cls:
        return [Site(model.cls.module, model.cls.node), *call]
    # As in `Net.from_pretrained(...)`, whichever base that comes from.
    owners = (Site(m, n.func.value) for m, n in call if isinstance(n, ast.Call) and isinstance(n.func, ast.Attribute))
    owned = (definitions.resolve(query, owner) for owner in owners)
    if any(isinstance(found, list) and definitions.are_classes(found) for found in owned):
        return [Site(module, part) for module, node in call for part in ast.walk(node) if isinstance(part, ast.Name)]
    callees = (Site(module, node.func) for module, node in call if isinstance(node, ast.Call))
    is_class = any(
        isinstance(found := definitions.resolve(query, one), str) or definitions.are_classes(found) for one in callees
    )
    return call if is_class or _search(query, call) else []


def _is_built_around_an_input(query: Query, model: Value) -> bool:
    """Whether its constructor keeps a model that a library's user gave, and whose class is therefore unknown."""
    if query.trace.is_script or not (isinstance(model, Object) and model.cls and model.site):
        return False
    module, call = model.site
    kept = (name for name in model.cls.references.stored if guesses.is_a_model(name))
    parameters = {store.value.id for name in kept for store in model.cls.stores(name) if type(store.value) is ast.Name}
    given = parameters & module.references(call).names
    return any(type(one) is ast.arg for name in given for one in definitions.bindings(query, model.site, name))


def _search(query: Query, start: list[Site]) -> Site | None:
    """Go through some code, and through the project's classes and functions that it names."""
    sites = list(start)
    for module, code in sites:
        spelt = set[tuple[str, ...]]()
        for node in _references(code):
            if _makes_buffers(site := Site(module, node)):
                return site
            if len(sites) < _MOST_DEFINITIONS and (chain := chain_of(node)) not in spelt:
                spelt.add(chain)
                named = [] if isinstance(found := definitions.resolve(query, site), str) else found
                if not isinstance(code, (*DEFS, ast.ClassDef)):
                    bound = definitions.bindings(query, site, chain[0])
                    named += [Site(module, one) for one in bound if isinstance(one, ast.Call)]
                sites += [one for one in named if one not in sites]
    return None


def _references(node: ast.AST) -> Iterator[ast.expr]:
    if isinstance(node, ast.Name | ast.Attribute) and chain_of(node):
        yield node
    elif not isinstance(node, ast.arg):
        for child in ast.iter_child_nodes(node):
            yield from _references(child)


def _makes_buffers(site: Site) -> bool:
    module, node = site
    name = module.name_of(node)
    if name in torch.BUFFERED_LAYERS:
        above = list(takewhile(lambda one: not isinstance(one, DEFS), module.ancestors(node)))
        is_chosen = any(_is_a_choice(one, name) or module.name_of(one) == "isinstance" for one in above)
        return not is_chosen and not isinstance(module.parent(node), ast.Attribute)
    if name in torch.BUFFERED_ON_REQUEST and isinstance(call := module.parent(node), ast.Call):
        given = (word.value for word in call.keywords if word.arg == "track_running_stats")
        return any(isinstance(value, ast.Constant) and value.value for value in given)
    return module.dotted(node).startswith(torch.BUFFERED_MODELS)


def _is_a_choice(node: ast.AST, layer: str) -> bool:
    """A layer under a test, in a table or as a default is one among others, unless it stands in for None."""
    if isinstance(node, ast.If | ast.IfExp):
        is_fallback = isinstance(node.test, ast.Compare) and is_literal(node.test.comparators[0], None)
        return layer == "register_buffer" or not is_fallback
    return isinstance(node, ast.arguments | ast.Dict)


def _in_any_class(query: Query) -> Site | None:
    sites = (site for name in sorted(torch.BUFFERED_LAYERS) for site in query.program.find(name))
    return next((one for one in sites if isinstance(one.node, ast.Name | ast.Attribute) and _makes_buffers(one)), None)
