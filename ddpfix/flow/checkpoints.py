"""State dicts on their way to a file and back."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable, Iterator

from ddpfix.flow import containers, expressions, loaders
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.facts import Loaded, Saved
from ddpfix.flow.modules import last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NONE,
    Alt,
    Checkpoint,
    Choice,
    Const,
    Container,
    Dict,
    Kind,
    Object,
    Value,
    Weight,
    Weights,
    alts_of,
    data,
    possible,
)

_DEEPEST_KEY = 3
_CUTS_THE_PREFIX = re.compile(
    r"""\w+(\[(7|len\(['"]module\.['"]\)) ?:\]"""
    r"""|\.replace\(['"]module\.['"], ?(''|"")(, ?1)?\)|\.removeprefix\(['"]module\.['"]\))"""
)


def save(run: Run, arguments: Arguments) -> Value:
    content, file = arguments.get(0, "obj", "tensors"), arguments.get(1, "f", "filename") or data()
    for keys, weights in _weights_in(run, content or NONE, ()):
        run.record(Saved(run.place(arguments.node), file, keys, weights))
    return NONE


def _weights_in(run: Run, value: Value, keys: tuple[Hashable, ...]) -> Iterator[tuple[tuple[Hashable, ...], Choice]]:
    alts = _feasible_originals(run, value)
    if weights := [alt for alt in alts if isinstance(alt.value, Weights)]:
        yield keys, Choice(weights, Weight.CARGO)
    for alt in alts:
        if isinstance(alt.value, Dict) and len(keys) < _DEEPEST_KEY:
            for key, held in alt.value.fields.items():
                yield from _weights_in(run, held, (*keys, key))


def load(run: Run, arguments: Arguments) -> Value:
    made = Checkpoint(arguments.get(0, "f", "filename") or data(), ())
    made.weight, made.site = Weight.FLAG, run.site(arguments.node)
    return made


def load_into(run: Run, model: Value, expression: ast.expr, arguments: Arguments) -> None:
    source, strict = arguments.get(0, "state_dict"), arguments.get(1, "strict")
    if source:
        is_strict = strict is None or (isinstance(strict, Const) and bool(strict.value))
        feasible = _feasible_originals(run, source)
        run.record(Loaded(run.place(arguments.node), model, expression, run.choose(feasible), is_strict))


def items(run: Run, weights: Object) -> Value:
    """`weights.items()`."""
    key = data("key")
    key.kind, key.holder = Kind.KEY, weights
    return containers.open_sequence(run, containers.sequence(run, [key, data(marks=weights.marks)]))


def _feasible_originals(run: Run, value: Value) -> list[Alt]:
    return [original for alt in alts_of(value) if run.can(alt.when) for original in _originals(run, alt)]


def _originals(run: Run, alt: Alt) -> list[Alt]:
    """The state dicts that a dict was copied from key by key, or else the value itself."""
    if isinstance(alt.value, Container) and alt.value.keys_from:
        return [Alt(run.logic.both(alt.when, one.when), one.value) for one in alts_of(alt.value.keys_from)]
    return [alt]


def bare_key(run: Run, node: ast.expr) -> Value | None:
    """The result of an expression that cuts `module.` off a key, if this is one."""
    module, function = run.frame.module, run.frame.function
    if "module" not in (module.words(function.node) if function else module.text):
        return None
    if not _CUTS_THE_PREFIX.search(module.lines_of(node)) or not _CUTS_THE_PREFIX.fullmatch(ast.unparse(node)):
        return None
    key = data("key")
    key.kind, key.weight, key.site = Kind.BARE_KEY, Weight.FLAG, run.site(node)
    return key


def note_key(run: Run, weights: Container, key: Value) -> None:
    """Remember where a dict gets a key of a state dict, as it was or without its prefix."""
    sources = [Alt(alt.when, vars(alt.value)["holder"]) for alt in alts_of(key) if loaders.is_kind(alt.value, Kind.KEY)]
    is_copy = weights.closed and not weights.fields and len(sources) == len(alts_of(key))
    weights.keys_from = run.choose(sources) if is_copy else None
    for alt in alts_of(key):
        if isinstance(alt.value, Object) and alt.value.kind is Kind.BARE_KEY:
            weights.stripped = run.logic.either(weights.stripped, run.logic.both(run.path, alt.when))
            weights.site = alt.value.site


def with_same_keys(run: Run, node: ast.DictComp) -> Value | None:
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
    found = expressions.evaluate(run, source) if source and is_harmless else None
    return found if found and all(isinstance(option, Weights | Checkpoint) for option in possible(found)) else None
