"""The tree of layers in a model, and the methods that its forward runs, read from the constructors' source."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ddpfix.flow.domain.objects import Object
from ddpfix.flow.domain.values import Value
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import DEFS, is_literal, is_self, last_name, parameters_of, statements, targets
from ddpfix.libraries.torch import CONTAINERS, PARAMETER_SWITCHES, RETURNS_SELF, TRAINABLE_LAYERS
from ddpfix.query import definitions
from ddpfix.query.results import Query

_MOST_EXPRESSIONS = 60


class Layer(NamedTuple):
    """An instance of one of the project's classes."""

    cls: Site
    call: Site | None = None
    parent: Layer | None = None
    """The layer in whose methods the call stands."""


def of_model(query: Query, model: Value) -> list[Layer]:
    """The model itself; or the layers in it, if it is one of torch's containers."""
    call = model.site if model.site and isinstance(model.site.node, ast.Call) else None
    if isinstance(model, Object) and model.cls:
        return [Layer(Site(model.cls.module, model.cls.node), call)]
    return _made_by(query, call, None) if call else []


def assigned(query: Query, cls: Site, field: str) -> list[Site]:
    """The values that a class gives a field, with `self.a, self.b = x, y` taken apart."""
    found = []
    for module, value in definitions.members(query, cls, field):
        line = module.parent(value)
        if isinstance(line, ast.Assign) and isinstance(value, ast.Tuple) and isinstance(line.targets[0], ast.Tuple):
            pairs = zip(line.targets[0].elts, value.elts, strict=False)
            found += [Site(module, part) for target, part in pairs if last_name(target) == field]
        elif not isinstance(value, DEFS):
            found.append(Site(module, value))
    return found


def children(query: Query, layer: Layer, field: str) -> list[Layer]:
    return [child for value in assigned(query, layer.cls, field) for child in _made_by(query, value, layer)]


def _made_by(query: Query, start: Site, holder: Layer | None) -> list[Layer]:
    found, pending = [], [(start, holder)]
    for site, owner in pending:
        module, node = site
        parts = [(Site(module, part), owner) for part in _parts(query, site)]
        meant = definitions.resolve(query, Site(module, node.func)) if isinstance(node, ast.Call) else []
        for one in meant if isinstance(meant, list) and len(meant) == 1 else ():
            if isinstance(one.node, DEFS):
                results = (line.value for line in statements(one.node.body) if isinstance(line, ast.Return))
                parts += [(Site(one.module, value), None) for value in results if value]
            else:
                found.append(Layer(one, site, owner))
        if isinstance(node, ast.arg) and owner and owner.call and (given := _given(site, owner)):
            parts.append((Site(owner.call.module, given), owner.parent))
        pending += [part for part in parts if part not in pending and len(pending) < _MOST_EXPRESSIONS]
    return found


def _parts(query: Query, site: Site) -> list[ast.AST]:
    """The expressions of the same file whose layers end up in this one's value."""
    module, node = site
    match node:
        case ast.List(elts=parts) | ast.Tuple(elts=parts) | ast.Dict(values=parts):
            return [*parts]
        case ast.ListComp(elt=part) | ast.GeneratorExp(elt=part) | ast.Starred(value=part):
            return [part]
        case ast.IfExp():
            return [node.body, node.orelse]
        case ast.Call() if module.name_of(node) in (*CONTAINERS, "OrderedDict", "deepcopy"):
            return [*node.args]
        case ast.Call(func=ast.Attribute(value=model, attr=method)) if method in RETURNS_SELF:
            return [model]
        case ast.Name(id=name, ctx=ast.Load()):
            uses = (module.parent(one) for one in module.find(name, module.scope_of(node)) if type(one) is ast.Name)
            calls = (module.parent(use) for use in uses if isinstance(use, ast.Attribute) and use.attr == "append")
            added = [item for call in calls if isinstance(call, ast.Call) for item in call.args]
            return [*definitions.bindings(query, site, name), *added]
    return []


def _given(parameter: Site, layer: Layer) -> ast.expr | None:
    """What the call of a layer's class gives for a parameter of its constructor."""
    method, call = parameter.module.scope_of(parameter.node), layer.call and layer.call.node
    if not (isinstance(method, DEFS) and method.name == "__init__" and isinstance(call, ast.Call)):
        return None
    if parameter.module.scope_of(method) is not layer.cls.node:
        return None
    names = [one for one, _ in parameters_of(method.args)[1:]]
    given = {one.arg: value for one, value in zip(names, call.args, strict=False)}
    given |= {word.arg: word.value for word in call.keywords if word.arg}
    return given.get(parameter.node.arg) if isinstance(parameter.node, ast.arg) else None


def attributes_of_self(method: Site) -> Iterator[ast.Attribute]:
    for node in ast.walk(method.node):
        if isinstance(node, ast.Attribute) and (is_self(node.value) or last_name(node.value) == "super"):
            yield node


def methods_named(query: Query, cls: Site, name: str) -> list[Site]:
    """A method, and then those that it overrides."""
    return [one for one in definitions.members(query, cls, name) if isinstance(one.node, DEFS)]


def reached(query: Query, cls: Site, name: str, follows: Callable[[Site], bool] = lambda _: True) -> list[Site]:
    """A method and those that it uses on `self`, at the places that `follows` accepts."""
    found = methods_named(query, cls, name)[:1]
    for method in found:
        for node in attributes_of_self(method):
            options = methods_named(query, cls, node.attr)
            if not is_self(node.value):
                options = options[options.index(method) + 1 :] if method in options else []
            if options and options[0] not in found and follows(Site(method.module, node)):
                found.append(options[0])
    return found


def built_always(query: Query, cls: Site) -> dict[str, Site]:
    """The fields that are assigned once, outside any branch of a constructor that surely runs, with their values."""
    found = {}
    for _, method in reached(query, cls, "__init__"):
        for line in method.body if isinstance(method, DEFS) and method.name == "__init__" else ():
            fields = [one.attr for one in targets(line) if isinstance(one, ast.Attribute) and is_self(one.value)]
            for field in sorted(fields) if not (isinstance(line, ast.Assign) and len(line.targets) > 1) else ():
                if len(values := assigned(query, cls, field)) == 1:
                    found[field] = values[0]
    return found


def has_parameters(query: Query, value: Site, depth: int = 4) -> bool:
    """Whether an expression surely makes trainable parameters."""
    module, node = value
    if not isinstance(node, ast.Call) or not depth:
        return False
    meant = definitions.resolve(query, Site(module, node.func))
    if isinstance(meant, list):
        fields = built_always(query, meant[0]) if len(meant) == 1 and definitions.are_classes(meant) else {}
        return any(has_parameters(query, field, depth - 1) for field in fields.values())
    name = meant.rpartition(".")[2] if meant.startswith("torch.nn.") else ""
    if name in CONTAINERS:
        items = (item for one in node.args for item in (one.elts if isinstance(one, ast.List) else [one]))
        return any(has_parameters(query, Site(module, item), depth - 1) for item in items)
    switches = (word.value for word in node.keywords if word.arg in PARAMETER_SWITCHES or word.arg is None)
    given_by_place = any(is_literal(one, False) for one in node.args)
    return name in TRAINABLE_LAYERS and all(is_literal(one, True) for one in switches) and not given_by_place
