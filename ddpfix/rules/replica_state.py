"""A forward relies on what DataParallel's replicas lack or lose."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from ddpfix.findings import Effect, Finding, Manual, Step
from ddpfix.flow.domain.facts import InnerUse, Use
from ddpfix.flow.domain.objects import Wrapped, inner_models
from ddpfix.flow.domain.training_facts import DataParallelCall
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import (
    DEFS,
    catches,
    chain_of,
    holds,
    is_self,
    last_name,
    parameters_of,
    targets,
    value_of,
)
from ddpfix.query import data_parallel, diagnostics, exemptions, layers
from ddpfix.query.layers import Layer
from ddpfix.query.results import Query
from ddpfix.refactor import editing

MANUAL = Manual(
    name="replica-state",
    summary="A forward relies on what DataParallel's replicas lack or lose",
    fault="""\
For each forward, DataParallel makes a shallow copy of the model on each GPU, and then throws the copies away. They
have no `parameters()`, so `next(self.parameters())` raises. What they assign on `self` never reaches the model. A
bound method that the constructor kept still belongs to the original, whose weights are on the first GPU.""",
    fix="""\
None. Take the device from an input, return what the forward computes, and choose the method in the forward.""",
    wrong="""\
import torch


class Reader(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.to(next(self.parameters()).dtype))


model = torch.nn.DataParallel(Reader(4, 1).cuda())
print(model(torch.ones(2, 4)).shape)
""",
    right="""\
import torch


class Reader(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.to(self.weight.dtype))


model = torch.nn.DataParallel(Reader(4, 1).cuda())
print(model(torch.ones(2, 4)).shape)
""",
)

_MOST_LAYERS = 200
_LOST = "the assignment is made on a copy, and the model keeps its old value"


class _Fault(NamedTuple):
    site: Site
    message: str
    symptom: str
    advice: str
    effect: Effect = "crash"
    steps: tuple[Step, ...] = ()


def check(query: Query) -> Iterator[Finding]:
    done: set[Wrapped] = set()
    for call in query.facts(DataParallelCall):
        wrapper = call.wrapper
        if wrapper in done or not call.through_wrapper:
            continue
        if worlds := query.wrapper_worlds(call.point, [(call.case, wrapper)]) & data_parallel.replicated_in(
            query, wrapper
        ):
            done.add(wrapper)
            way = diagnostics.wrap_step(wrapper), diagnostics.step(call.point.site, "runs a replica on each GPU")
            for fault in _faults(query, wrapper):
                yield diagnostics.finding(
                    MANUAL,
                    fault.site,
                    worlds,
                    message=fault.message,
                    symptom=fault.symptom,
                    trace=[*way, *fault.steps],
                    suggestion=(None, fault.advice),
                    effect=fault.effect,
                )


def _faults(query: Query, wrapper: Wrapped) -> Iterator[_Fault]:
    models = [layer for model in inner_models(wrapper) for layer in layers.of_model(query, model)]
    pending, seen = [(layer, "forward") for layer in models], set[tuple[Site, str]]()
    for layer, entry in pending:
        if (layer.cls, entry) in seen or len(seen) > _MOST_LAYERS:
            continue
        seen.add((layer.cls, entry))
        yield from _bound_methods(query, layer, entry)
        for method in layers.reached(query, layer.cls, entry, _is_always_run):
            for node in layers.attributes_of_self(method):
                site = Site(method.module, node)
                if not _is_always_run(site):
                    continue
                if isinstance(node.ctx, ast.Store):
                    yield from _lost_update(query, layer, site, node.attr)
                    yield from _lost_result(query, layer, site, wrapper, is_root=layer in models)
                else:
                    yield from _first_parameter(site)
                    yield from _bound_methods(query, layer, node.attr)
                    pending += [(child, _entry(site)) for child in layers.children(query, layer, node.attr)]


def _entry(child: Site) -> str:
    """The method or property by which a child is used."""
    above = next(one for one in child.module.ancestors(child.node) if not isinstance(one, ast.Subscript))
    return above.attr if isinstance(above, ast.Attribute) else "forward"


def _is_always_run(site: Site) -> bool:
    """Whether it is free of tests of the method's arguments, which callers may never pass, as in `if h is None:`."""
    module, node = site
    method = next(one for one in module.ancestors(node) if isinstance(one, DEFS))
    given = {parameter.arg for parameter, _ in parameters_of(method.args)[1:]}
    tests = [test for test, _ in exemptions.tests_above(module, node)]
    tests += [one.values[0] for one in module.ancestors(node) if isinstance(one, ast.BoolOp)]
    names = (module.references(test).names for test in tests if not holds(test, node))
    return all(one.isdisjoint(given | {"_is_replica"}) for one in names)


def _first_parameter(site: Site) -> Iterator[_Fault]:
    module, node = site
    while isinstance(above := module.parent(node), ast.Attribute):
        node = above
    if last_name(node) not in ("parameters", "named_parameters") or not isinstance(above, ast.Call):
        return
    use = module.parent(above)
    while isinstance(use, ast.Call) and last_name(use) in ("iter", "list", "tuple"):
        use = module.parent(use)
    is_next = isinstance(use, ast.Call) and last_name(use) == "next" and len(use.args) == 1
    error = "StopIteration" if is_next else "IndexError"
    is_indexed = isinstance(use, ast.Subscript) and isinstance(use.slice, ast.Constant)
    tries = (one for one in module.ancestors(use) if isinstance(one, ast.Try))
    if (is_next or is_indexed) and not any(catches(handler, error) for one in tries for handler in one.handlers):
        yield _Fault(
            Site(module, use),
            "this runs in DataParallel's replicas, whose `parameters()` is empty",
            f"{error}: Caught {error} in replica 0 on device 0",
            "Take the device or the type from an input, or from a layer's own `weight`.",
        )


def _lost_update(query: Query, layer: Layer, store: Site, name: str) -> Iterator[_Fault]:
    """A value that each forward computes from its last one, and so one that never changes."""
    line = store.module.statement_of(store.node)
    others = [one for one in layers.assigned(query, layer.cls, name) if not _is_in(one, store.module, line)]
    if isinstance(line, ast.AugAssign):  # a tensor is changed in place, which lasts on the first GPU
        is_update = bool(others) and all(
            isinstance(one.node, ast.Constant) and one.node.value is not None for one in others
        )
    else:
        value = value_of(line)
        is_computed = isinstance(value, ast.BinOp) or (isinstance(value, ast.Call) and len(list(targets(line))) > 1)
        is_update = value is not None and is_computed and ("self", name) in map(chain_of, ast.walk(value))
    if not (is_update and (others or name in layer.cls.references.strings)):  # a buffer is named by a string
        return
    running = [method.node for method in layers.reached(query, layer.cls, "forward")]
    named = [one for one in query.program.find(name) if isinstance(one.node, ast.Attribute)]
    is_set_anew = any(one.module.scope_of(one.node) in running for one in others) or any(
        _is_stored(one.node) and chain_of(one.node) != ("self", name) for one in named
    )
    is_read = len(list(targets(line))) > 1 or any(
        not (_is_stored(one.node) or _is_in(one, store.module, line)) for one in named
    )
    if is_read and not is_set_anew:
        yield _Fault(
            store,
            f"`self.{name}` is updated in a replica, so each forward starts from the same value",
            _LOST,
            "Update it outside the forward, or keep it in a buffer and change that in place.",
            "silent",
        )


def _is_in(site: Site, module: Module, line: ast.stmt) -> bool:
    return site.module is module and holds(line, site.node)


def _is_stored(node: ast.AST) -> bool:
    return isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)


def _lost_result(query: Query, layer: Layer, store: Site, wrapper: Wrapped, is_root: bool) -> Iterator[_Fault]:
    """A result that the model's user reads after the forward."""
    name, calls = last_name(store.node), [call for call in query.facts(DataParallelCall) if call.wrapper is wrapper]
    is_in_place = isinstance(store.module.statement_of(store.node), ast.AugAssign)
    if is_in_place or not all(call.through_wrapper for call in calls):
        return
    models, facts = list(inner_models(wrapper)), query.trace.facts
    uses = [use for use in query.facts(InnerUse) if use.model in models]
    # A read that fails on the wrapper would meet this fault next.
    failing = [use for use in query.facts(Use) if any(one is wrapper for _, one in use.blocked)]
    reads = []
    for use in list[InnerUse | Use]([*uses, *failing]):
        used = [method.references for method in layers.reached(query, layer.cls, use.name) if is_root]
        route = _route(use.point.site)
        is_run = not is_root and editing.call_around(Site(use.point.module, route[-1]))
        is_read = any(last_name(one) == name and not _is_stored(one) for one in (route[:1] if is_root else route[1:]))
        if (is_run and not is_read) or any(name in one.stored or "self" in one.called for one in used):
            return  # the original may compute it too
        is_later = facts.index(use) > facts.index(calls[0]) and query.logic.meet(use.point.path, calls[0].case.when)
        if is_later and (is_read or any(name in one.of_self for one in used)):
            reads.append(use.point.site)
    if reads:
        yield _Fault(
            store,
            f"`self.{name}` is set on a replica, and read later from the model, which never gets it",
            _LOST,
            "Return it from the forward, so that DataParallel gathers it.",
            "silent",
            (diagnostics.step(reads[0], "reads it from the model"),),
        )


def _route(start: Site) -> list[ast.AST]:
    """An attribute, and those that are read from it in turn."""
    above = takewhile(lambda one: isinstance(one, ast.Attribute | ast.Subscript), start.module.ancestors(start.node))
    return [start.node, *(one for one in above if isinstance(one, ast.Attribute))]


def _bound_methods(query: Query, layer: Layer, name: str) -> Iterator[_Fault]:
    """A callable that the constructor tied to `self`, and that uses weights."""
    stored = layers.assigned(query, layer.cls, name)
    scopes = [one.module.scope_of(one.node) for one in stored]
    if not all(isinstance(scope, DEFS) and scope.name == "__init__" for scope in scopes):
        return
    for module, value in stored:
        if any(_uses_weights(query, layer, code) for code in _tied_to_self(query, layer, module, value)):
            yield _Fault(
                Site(module, value),
                f"`self.{name}` stays bound to the original, so every replica runs the first GPU's weights",
                "RuntimeError: Expected all tensors to be on the same device",
                "Keep a flag or the method's name instead, and choose the method in the forward.",
            )


def _tied_to_self(query: Query, layer: Layer, module: Module, value: ast.AST) -> Iterator[Site]:
    """The code that runs, with the original as `self`, when a value is called."""
    match value:
        case ast.IfExp() | ast.List() | ast.Tuple() | ast.Dict() | ast.Subscript():
            for part in ast.iter_child_nodes(value):
                yield from _tied_to_self(query, layer, module, part)
        case ast.Call(args=[first, *_]) if module.dotted(value.func) == "functools.partial":
            yield from _tied_to_self(query, layer, module, first)
        case ast.Lambda():
            yield Site(module, value)
            for node in layers.attributes_of_self(Site(module, value)):
                yield from layers.reached(query, layer.cls, node.attr)
        case ast.Attribute(attr=name) if is_self(value.value):
            methods = layers.reached(query, layer.cls, name)
            if methods and isinstance(first_method := methods[0].node, DEFS) and not first_method.decorator_list:
                yield from methods


def _uses_weights(query: Query, layer: Layer, code: Site) -> bool:
    values = (one for name in sorted(code.references.of_self) for one in layers.assigned(query, layer.cls, name))
    return any(layers.has_parameters(query, value) for value in values)
