"""State dicts on their way to a file and back."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import Loaded, Saved
from ddpfix.flow.domain.values import (
    NONE,
    Case,
    Checkpoint,
    Const,
    Container,
    Dict,
    Guarded,
    Kind,
    Object,
    Relevance,
    StateDict,
    Value,
    cases_of,
    possible,
    unknown,
)
from ddpfix.flow.index.syntax import last_name
from ddpfix.flow.interp import containers, expressions
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import loaders

_DEEPEST_KEY = 3
_CUTS_THE_PREFIX = re.compile(
    r"""\w+(\[(7|len\(['"]module\.['"]\)) ?:\]"""
    r"""|\.replace\(['"]module\.['"], ?(''|"")(, ?1)?\)|\.removeprefix\(['"]module\.['"]\))"""
)


def save(state: RootState, arguments: Arguments) -> Value:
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


def load(state: RootState, arguments: Arguments) -> Value:
    made = Checkpoint(arguments.get(0, "f", "filename") or unknown(), ())
    made.relevance, made.site = Relevance.LAUNCH_DEPENDENT, state.site(arguments.node)
    return made


def load_into(state: RootState, model: Value, expression: ast.expr, arguments: Arguments) -> None:
    source, strict = arguments.get(0, "state_dict"), arguments.get(1, "strict")
    if source:
        is_strict = strict is None or (isinstance(strict, Const) and bool(strict.value))
        feasible = _feasible_originals(state, source)
        state.record(Loaded(state.point(arguments.node), model, expression, state.choose(feasible), is_strict))


def items(state: RootState, weights: Object) -> Value:
    """`weights.items()`."""
    key = unknown("key")
    key.kind, key.holder = Kind.KEY, weights
    return containers.open_sequence(state, containers.sequence(state, [key, unknown(taints=weights.taints)]))


def _feasible_originals(state: RootState, value: Value) -> list[Case]:
    return [original for case in cases_of(value) if state.can(case.when) for original in _originals(state, case)]


def _originals(state: RootState, case: Case) -> list[Case]:
    """The state dicts that a dict was copied from key by key, or else the value itself."""
    if isinstance(case.value, Container) and case.value.keys_from:
        return [Case(state.logic.both(case.when, one.when), one.value) for one in cases_of(case.value.keys_from)]
    return [case]


def bare_key(state: RootState, node: ast.expr) -> Value | None:
    """The result of an expression that cuts `module.` off a key, if this is one."""
    module, function = state.frame.module, state.frame.function
    if "module" not in (module.words(function.node) if function else module.text):
        return None
    if not _CUTS_THE_PREFIX.search(module.lines_of(node)) or not _CUTS_THE_PREFIX.fullmatch(ast.unparse(node)):
        return None
    key = unknown("key")
    key.kind, key.relevance, key.site = Kind.BARE_KEY, Relevance.LAUNCH_DEPENDENT, state.site(node)
    return key


def note_key(state: RootState, weights: Container, key: Value) -> None:
    """Remember where a dict gets a key of a state dict, as it was or without its prefix."""
    sources = [
        Case(case.when, vars(case.value)["holder"]) for case in cases_of(key) if loaders.is_kind(case.value, Kind.KEY)
    ]
    is_copy = weights.closed and not weights.fields and len(sources) == len(cases_of(key))
    weights.keys_from = state.choose(sources) if is_copy else None
    for case in cases_of(key):
        if isinstance(case.value, Object) and case.value.kind is Kind.BARE_KEY:
            weights.stripped = state.logic.either(weights.stripped, state.logic.both(state.path, case.when))
            weights.site = case.value.site


def with_same_keys(state: RootState, node: ast.DictComp) -> Value | None:
    """The weights behind `{key: value.cpu() for key, value in weights.items()}`, whose keys are as they were."""
    clause = node.generators[0]
    if not (
        isinstance(clause.target, ast.Tuple)
        and isinstance(call := clause.iter, ast.Call)
        and last_name(call) == "items"
    ):
        return None
    if len(node.generators) > 1 or ast.unparse(node.key) != ast.unparse(clause.target.elts[0]):
        return None
    source = vars(call.func).get("value")
    is_harmless = isinstance(source, ast.Name | ast.Subscript | ast.Attribute) or last_name(source) in (
        "state_dict",
        "load",
    )
    found = expressions.evaluate(state, source) if source and is_harmless else None
    return found if found and all(isinstance(option, StateDict | Checkpoint) for option in possible(found)) else None
