"""State dicts on their way to a file and back."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator

from ddpfix import libraries
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.builtin_objects import Container, Dict
from ddpfix.flow.domain.facts import Loaded, RootTrace, Saved
from ddpfix.flow.domain.library_objects import Checkpoint, Key, SavedWeights, StateDict
from ddpfix.flow.domain.objects import Object, unknown, wrappers_of
from ddpfix.flow.domain.values import NONE, Case, Const, Guarded, Relevance, Slice, Value, cases_of, possible, text_of
from ddpfix.flow.interp import containers
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.libraries.schema import Role

_DEEPEST_KEY = 3
_PREFIX = "module."


def install(hooks: Hooks) -> None:
    hooks.call_external.add(_call)
    hooks.call_method.add(_replace_prefix)
    hooks.subscript.add(_slice_off_prefix)
    hooks.call_missing_method.add(_call_method)
    hooks.initial_field.add(_part)
    hooks.set_item.add(_note_edit)
    hooks.on_unknown_key.add(_note_key)


def _call(state: RootState, dotted: str, arguments: Arguments) -> Value | None:
    role = libraries.meaning_of(dotted)
    return _save(state, arguments) if role is Role.SAVE else _load(state, arguments) if role is Role.LOAD else None


def _part(state: RootState, holder: Object, key: Hashable) -> Value | None:
    if not isinstance(holder, Checkpoint):
        return None
    part = Checkpoint(holder.file, (*holder.keys, key))
    part.site = holder.site
    return part


def _note_edit(state: RootState, holder: Object, key: Value, value: Value) -> None:
    if isinstance(holder, SavedWeights) and not isinstance(key, Const):
        holder.is_edited = True


def _save(state: RootState, arguments: Arguments) -> Value:
    content, file = arguments.get(0, "obj", "tensors"), arguments.get(1, "f", "filename") or unknown()
    for keys, weights in _weights_in(state, content or NONE, ()):
        state.record(Saved(state.point(arguments.node), file, keys, weights))
    return NONE


def _weights_in(
    state: RootState, value: Value, keys: tuple[Hashable, ...]
) -> Iterator[tuple[tuple[Hashable, ...], Guarded]]:
    cases = _feasible_originals(state, value)
    if weights := [case for case in cases if isinstance(case.value, StateDict)]:
        yield keys, Guarded(weights, Relevance.TRACKED)
    for case in cases:
        if isinstance(case.value, Dict) and len(keys) < _DEEPEST_KEY:
            for key, held in case.value.fields.items():
                yield from _weights_in(state, held, (*keys, key))


def _load(state: RootState, arguments: Arguments) -> Value:
    made = Checkpoint(arguments.get(0, "f", "filename") or unknown(), ())
    made.relevance, made.site = Relevance.LAUNCH_DEPENDENT, state.site(arguments.node)
    return made


def load_into(state: RootState, model: Value, expression: ast.expr, arguments: Arguments) -> None:
    source, strict = arguments.get(0, "state_dict"), arguments.get(1, "strict")
    if source:
        is_strict = strict is None or (isinstance(strict, Const) and bool(strict.value))
        feasible = _feasible_originals(state, source)
        state.record(Loaded(state.point(arguments.node), model, expression, state.choose(feasible), is_strict))


def _call_method(state: RootState, method: ast.Attribute, weights: Object, arguments: Arguments) -> Value | None:
    if not isinstance(weights, SavedWeights):
        return None
    if method.attr == "items":
        pair = containers.sequence(state, [Key(weights), unknown(taints=weights.taints)])
        return containers.open_sequence(state, pair)
    weights.is_edited |= method.attr in ("pop", "update", "clear") and not arguments.get(0)
    return None


def _feasible_originals(state: RootState, value: Value) -> list[Case]:
    return [original for case in cases_of(value) if state.can(case.when) for original in _originals(state, case)]


def _originals(state: RootState, case: Case) -> list[Case]:
    """The state dicts that a dict was copied from key by key, or else the value itself."""
    if isinstance(case.value, Container) and case.value.keys_from:
        return [Case(state.logic.both(case.when, one.when), one.value) for one in cases_of(case.value.keys_from)]
    return [case]


def _replace_prefix(state: RootState, method: ast.Attribute, key: Value, arguments: Arguments) -> Value | None:
    if method.attr not in ("replace", "removeprefix") or not isinstance(method.value, ast.Name):
        return None
    cuts = text_of(arguments.get(0)) == _PREFIX and text_of(arguments.get(1) or Const("")) == ""
    return _bare_key(state, arguments.node, key) if cuts else None


def _slice_off_prefix(state: RootState, node: ast.Subscript, key: Value, part: Value) -> Value | None:
    if not (isinstance(part, Slice) and isinstance(part.lower, Const) and part.lower.value == len(_PREFIX)):
        return None
    texts = state.frame.module.references(state.frame.scope_node).strings
    is_meant = any(isinstance(option, Key) for option in possible(key)) or any("module" in text for text in texts)
    return _bare_key(state, node, key) if is_meant and part.upper is None else None


def _bare_key(state: RootState, node: ast.AST, whole: Value) -> Value:
    key = Key(None)
    key.cut_from = whole.source if isinstance(whole, Key) else None
    key.relevance, key.site = Relevance.LAUNCH_DEPENDENT, state.site(node)
    return key


def _note_key(state: RootState, weights: Container, key: Value) -> None:
    """Remember where a dict gets a key of a state dict, as it was or without its prefix."""
    keys = [(case.when, case.value) for case in cases_of(key) if isinstance(case.value, Key)]
    sources = [Case(when, one.source) for when, one in keys if one.source]
    is_copy = weights.closed and not weights.fields and len(sources) == len(cases_of(key))
    weights.keys_from = state.choose(sources) if is_copy else None
    for when, one in keys:
        if one.source is None:
            weights.stripped = state.logic.either(weights.stripped, state.logic.both(state.path, when))
            weights.site, weights.cut_from = one.site, one.cut_from


def other_ends(trace: RootTrace) -> frozenset[Role]:
    """What to look for in further files: loads, if a wrapper's weights were saved, and saves, if a wrapper loads."""
    taken = [weights for save in trace.of(Saved) for weights in possible(save.weights)]
    models = {
        Role.LOAD: [weights.model for weights in taken if isinstance(weights, StateDict)],
        Role.SAVE: [load.model for load in trace.of(Loaded)],
    }
    return frozenset(role for role, found in models.items() if any(any(wrappers_of(model)) for model in found))
