"""State dicts on their way to a file and back."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator

from ddpfix.flow.arguments import Arguments
from ddpfix.flow.facts import Loaded, Saved
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NONE,
    Checkpoint,
    Choice,
    Const,
    Dict,
    Value,
    Weight,
    Weights,
    alts_of,
    data,
)

_DEEPEST_KEY = 3


def save(run: Run, arguments: Arguments) -> Value:
    content, file = arguments.get(0, "obj", "tensors"), arguments.get(1, "f", "filename") or data()
    for keys, weights in _weights_in(run, content or NONE, ()):
        run.record(Saved(run.place(arguments.node), file, keys, weights))
    return NONE


def _weights_in(run: Run, value: Value, keys: tuple[Hashable, ...]) -> Iterator[tuple[tuple[Hashable, ...], Choice]]:
    alts = [alt for alt in alts_of(value) if run.can(alt.when)]
    if weights := [alt for alt in alts if isinstance(alt.value, Weights)]:
        yield keys, Choice(weights, Weight.CARGO)
    for alt in alts:
        if isinstance(alt.value, Dict) and len(keys) < _DEEPEST_KEY:
            for key, held in alt.value.fields.items():
                yield from _weights_in(run, held, (*keys, key))


def load(arguments: Arguments) -> Value:
    made = Checkpoint(arguments.get(0, "f", "filename") or data(), ())
    made.weight = Weight.FLAG
    return made


def load_into(run: Run, model: Value, expression: ast.expr, arguments: Arguments) -> None:
    source, strict = arguments.get(0, "state_dict"), arguments.get(1, "strict")
    if source:
        is_strict = strict is None or (isinstance(strict, Const) and bool(strict.value))
        feasible = [alt for alt in alts_of(source) if run.can(alt.when)]
        run.record(Loaded(run.place(arguments.node), model, expression, run.choose(feasible), is_strict))
