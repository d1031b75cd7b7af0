"""Whether a file that is loaded holds tensors that the project saved from a GPU."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Loaded, Saved
from ddpfix.flow.domain.launch_facts import UnmappedLoad
from ddpfix.flow.domain.library_objects import Checkpoint, StateDict
from ddpfix.flow.domain.objects import inner_models, template_of
from ddpfix.flow.domain.values import possible
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import last_name, targets
from ddpfix.query import definitions
from ddpfix.query.results import Query


def save_of(query: Query, load: UnmappedLoad) -> Site | None:
    """A save of weights, as they are on their device, that fits what the program does with the file."""
    saves = query.once(_saves)
    if keys := _keys_read(load.point.site):
        return next((site for site, key in saves if key in keys), None)
    whole = (save for save in query.facts(Saved) if (save.point.site, None) in saves)
    return next((save.point.site for save in whole if _may_be_read_by(query, save, load)), None)


def _saves(query: Query) -> list[tuple[Site, object]]:
    """Each call of `torch.save`, with each key that it has a state dict under; None if that is all that it saves."""
    found: list[tuple[Site, object]] = []
    for module, node in query.program.find("save"):
        call = module.parent(node)
        if module.dotted(node) == "torch.save" and isinstance(call, ast.Call) and call.args:
            found += [(Site(module, call), key) for key in _weights_in(query, Site(module, call.args[0]))]
    return found


def _weights_in(query: Query, content: Site) -> Iterator[object]:
    module, node = _value(query, content)
    entries: list[tuple[object, ast.AST]] = [(None, node)]
    if isinstance(node, ast.Dict):
        entries = [
            (key.value, held) for key, held in zip(node.keys, node.values, strict=True) if isinstance(key, ast.Constant)
        ]
    elif isinstance(node, ast.Call) and last_name(node) == "dict":
        entries = [(keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg]
    for key, held in entries:
        match _value(query, Site(module, held)).node:
            case ast.Call(func=ast.Attribute(value=model, attr="state_dict")) if not _leaves_the_gpu(
                Site(module, model)
            ):
                yield key


def _value(query: Query, site: Site) -> Site:
    bound = definitions.bindings(query, site, site.node.id) if isinstance(site.node, ast.Name) else []
    return Site(site.module, bound[0]) if len(bound) == 1 else site


def _leaves_the_gpu(model: Site) -> bool:
    module, scope = model.module, model.module.scope_of(model.node)
    if module.references(scope).mentions(("offload_to_cpu", "cpu_offload")):
        return True
    calls = (above for node in module.find("cpu", scope) for above in (node, module.parent(node)))
    methods = (one.func if isinstance(one, ast.Call) else one for one in calls)
    moved = {last_name(one.value) for one in methods if isinstance(one, ast.Attribute) and one.attr in ("cpu", "to")}
    return not model.references.names.isdisjoint(moved)


def _keys_read(load: Site) -> set[object]:
    module, node = load
    names = {last_name(target) for target in targets(module.statement_of(node))}
    holders = [node, *(one for name in names if name for one in module.find(name, module.scope_of(node)))]
    reads = (module.parent(holder) for holder in holders)
    return {one.slice.value for one in reads if isinstance(one, ast.Subscript) and isinstance(one.slice, ast.Constant)}


def _may_be_read_by(query: Query, save: Saved, load: UnmappedLoad) -> bool:
    ours, theirs = (guesses.checkpoint_name(template_of(file)) for file in (load.file, save.file))
    if save.file is load.file or (ours and ours == theirs):
        return True
    if (ours and theirs) or any(map(guesses.is_foreign_checkpoint, load.point.site.references.names)):
        return False
    saved = {model for one in possible(save.weights) if isinstance(one, StateDict) for model in inner_models(one.model)}
    return any(
        isinstance(one.source, Checkpoint)
        and one.source.site == load.point.site
        and not saved.isdisjoint(inner_models(one.model))
        for one in query.facts(Loaded)
    )
