"""Dicts and sequences: making them, their items, their methods, and loops over them."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.builtin_objects import ITEM, Container, Dict, Range, Seq
from ddpfix.flow.domain.facts import DictChanged
from ddpfix.flow.domain.library_objects import StateDict
from ddpfix.flow.domain.objects import Class, Function, Kind, Object, unknown
from ddpfix.flow.domain.values import (
    NO_TAINTS,
    NONE,
    Case,
    Const,
    Guarded,
    Relevance,
    Unbound,
    Value,
    is_missing,
    possible,
)
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import inputs, operators
from ddpfix.flow.interp.state import RootState

_MOST_CANDIDATES = 12


class Items(NamedTuple):
    """What a loop gets: each item, if they are known, and one that stands for all."""

    exact: list[Value] | None
    typical: Value


def sequence(state: RootState, items: Iterable[Value], type_name: str = "tuple") -> Seq:
    made = Seq(type_name)
    made.created_under, made.loop_depth = state.path, len(state.loops)
    for index, item in enumerate(items):
        made.fields[index] = item
        if item.relevance or item.taints:
            state.absorb(made, item)
    return made


def open_sequence(state: RootState, typical: Value) -> Seq:
    made = sequence(state, (), "list")
    add_unknown(state, made, typical)
    return made


def dictionary(state: RootState, items: Iterable[tuple[Hashable, Value]]) -> Dict:
    made = Dict("dict")
    made.created_under = state.path
    for key, item in items:
        made.fields[key] = item
        if item.relevance or item.taints:
            made.tracked_fields |= {key}
            state.absorb(made, item)
    return made


def add_unknown(state: RootState, container: Container, item: Value) -> None:
    """Put an item in under a key that is not known."""
    old, container.closed, container.length = container.rest, False, None
    container.filled = container.filled | state.logic.worlds[state.path]
    if old is None:
        container.rest = item
    elif old.relevance or item.relevance:
        container.rest = state.pick(state.guess() if state.path == container.created_under else state.path, item, old)
    else:
        container.rest = unknown("", old.taints | item.taints, (old, item))
    state.absorb(container, item)


def merge(state: RootState, target: Dict, source: Value, node: ast.AST) -> None:
    """`target.update(source)`."""
    source = state.narrow(source)
    if isinstance(source, Dict):
        for key, item in list(source.fields.items()):
            store(state, target, Const(key), item, node)
    if not (isinstance(source, Dict) and source.closed):
        target.closed, target.filled = False, target.filled | state.logic.worlds[state.path]
        target.taints |= source.taints
        for key, default in list(target.fields.items()):
            if isinstance(default, Const) and not (isinstance(source, Dict) and key in source.fields):
                state.replace(target, key, inputs.setting(state, str(key), default))


def release(state: RootState, value: Value) -> None:
    """A container went to code that is not followed, which may fill it, as `broadcast_object_list` does."""
    for option in possible(value):
        if isinstance(option, Container) and option.type_name != "tuple":
            option.closed, option.filled = False, option.filled | state.logic.worlds[state.path]
            for key, item in list(option.fields.items()):
                if any(map(is_missing, possible(item))):
                    state.replace(option, key, unknown(taints=item.taints))
            if option.rest and any(map(is_missing, possible(option.rest))):
                option.rest = unknown(taints=option.rest.taints)


def item(state: RootState, holder: Value, key: Value) -> Value:
    """`holder[key]`, where the holder is not guarded."""
    if not isinstance(holder, Object):
        return unknown()
    if found := state.hooks.get_item(state, holder, key):
        return found
    holder.was_indexed = True
    if isinstance(key, Guarded) and isinstance(holder, Container):
        return state.each(key, lambda one: item(state, holder, one))
    if not isinstance(key, Const):
        if isinstance(holder, Container):
            return _any_item(state, holder)
        return unknown(holder.label, holder.taints, (holder, key))
    index = key.value
    if isinstance(holder, Seq) and isinstance(index, int) and index < 0 and holder.closed:
        index += len(holder.fields)
    if isinstance(holder, Container) and index not in holder.fields and holder.rest:
        return holder.rest
    found = inputs.field_of(state, holder, index)
    if isinstance(found, Guarded):
        return state.narrow(state.choose(case for case in found.cases if not isinstance(case.value, Unbound)))
    return found


def _any_item(state: RootState, container: Container) -> Value:
    held = [*container.fields.values(), *filter(None, [container.rest])]
    if len(held) == 1 and not isinstance(held[0], Const):
        return held[0]
    is_registry = all(isinstance(one, Class | Function) for one in held)
    if not held or len(held) > _MOST_CANDIDATES or not (is_registry or container.relevance is Relevance.TRACKED):
        return unknown("", container.taints, (container,))
    cases, left = [], ALWAYS
    for one in held[:-1]:
        chosen = state.logic.atom(AtomKind.OPTION) if is_registry else state.guess()
        cases.append(Case(state.logic.both(left, chosen), one))
        left = state.logic.without(left, chosen)
    return state.choose([*cases, Case(left, held[-1])])


def store(state: RootState, holder: Object, key: Value, value: Value, node: ast.AST) -> None:
    """`holder[key] = value`."""
    if isinstance(key, Const):
        _note_change(state, holder, key.value, value, node)
        state.write(holder, key.value, value, lambda: _absent(state, holder, key.value, node))
    elif isinstance(holder, Container):
        # Any of the known items may be the one that is replaced.
        for known, old in list(holder.fields.items()):
            if isinstance(old, Const) or (value.relevance is Relevance.TRACKED and not isinstance(old, StateDict)):
                state.write(holder, known, value if value.relevance else unknown(taints=value.taints), unknown)
        state.hooks.on_unknown_key(state, holder, key)
        add_unknown(state, holder, value)
    else:
        holder.taints |= value.taints


def _absent(state: RootState, holder: Object, key: Hashable, node: ast.AST) -> Value:
    if isinstance(holder, Container) and holder.closed:
        return Unbound(state.site(node), state.path)
    return inputs.field_of(state, holder, key)


def _note_change(state: RootState, holder: Object, key: Hashable, value: Value | None, node: ast.AST) -> None:
    if state.frame.arguments and isinstance(key, str) and any(given is holder for given in state.frame.arguments):
        state.record(DictChanged(state.point(node), holder, key, value))


def may_have_items(state: RootState, value: Value) -> Cond:
    """Where a loop may run at all. What only the first rank fills is empty on the others."""
    if isinstance(value, Guarded):
        return state.where(value, lambda option: NEVER if _is_empty(option) else may_have_items(state, option))
    if isinstance(value, Container) and not _is_empty(value):
        found = value.filled
        for held in value.fields.values():
            found = state.logic.either(found, operators.is_bound(state, held))
        return state.logic.worlds[found] or ALWAYS
    if isinstance(value, Range):
        return state.logic.worlds[operators.truth(state, value.count)]
    return ALWAYS


def _is_empty(value: Value) -> bool:
    return isinstance(value, Container) and value.closed and not value.fields


def items_of(state: RootState, value: Value) -> Items:
    if isinstance(value, Guarded):
        cases = [case for case in state.feasible(value) if not is_missing(case.value)]
        parts = [(case.when, items_of(state, case.value)) for case in cases]
        if not any(isinstance(case.value, Container) for case in cases):
            return _unknown_items(state, value)
        typical = state.choose(Case(when, part.typical) for when, part in parts)
        exact = [part.exact for _, part in parts if part.exact is not None]
        if len(exact) < len(parts) or len({len(one) for one in exact}) != 1:
            return Items(None, typical)
        whens = [when for when, _ in parts]
        return Items([state.choose(map(Case, whens, column)) for column in zip(*exact, strict=True)], typical)
    if isinstance(value, Dict):
        return Items([Const(key) for key in value.fields] if value.closed else None, unknown())
    if isinstance(value, Seq):
        return Items(list(value.fields.values()) if value.closed else None, _any_item(state, value))
    if isinstance(value, Object) and value.kind is Kind.OPAQUE_WRAPPER:
        return Items(None, value)
    if isinstance(value, Object) and value.inner_items and isinstance(rows := value.inner_items[0], Seq):
        return Items(None, _any_item(state, rows))  # a progress bar
    return _unknown_items(state, value)


def _unknown_items(state: RootState, value: Value) -> Items:
    typical = unknown(taints=value.taints | (state.hooks.item_taints(state, value) or NO_TAINTS))
    typical.maker, typical.operands = ITEM, (value,)
    return Items(None, typical)


def unpack(state: RootState, value: Value, count: int) -> list[Value]:
    if isinstance(value, Seq) and value.closed and len(value.fields) == count:
        return list(value.fields.values())
    if type(value) is Object and value.kind is Kind.INSTANCE and all(index in value.fields for index in range(count)):
        return [value.fields[index] for index in range(count)]  # a named tuple
    if isinstance(value, Guarded) and any(isinstance(option, Seq) for option in possible(value)):
        cases = [case for case in state.feasible(value) if not is_missing(case.value)]
        rows = [[Case(case.when, part) for part in unpack(state, case.value, count)] for case in cases]
        return [state.choose(row[index] for row in rows) for index in range(count)]
    if isinstance(value, Seq) and value.rest and not value.fields and value.rest.relevance:
        return [value.rest] * count
    if isinstance(value, Object) and value.kind is Kind.OPAQUE_WRAPPER:
        return [value] * count
    parts = [unknown("", value.taints, (value,)) for _ in range(count)]
    for part in parts:
        part.is_option = isinstance(value, Object) and value.is_option
    state.hooks.on_unpack(state, value, parts)
    return list(parts)


def call_method(state: RootState, container: Container, name: str, arguments: Arguments) -> Value:
    first, container.length = arguments.get(0) or NONE, None
    if name == "copy":
        return copy(state, container)
    if isinstance(container, Dict):
        return _call_dict_method(state, container, name, first, arguments)
    is_once = all(loop.is_unrolled for loop in state.loops[container.loop_depth :])
    if name == "append" and container.closed and state.path == container.created_under and is_once:
        state.replace(container, len(container.fields), first)
    elif name in ("append", "add", "insert"):
        add_unknown(state, container, arguments.positional[-1] if arguments.positional else NONE)
    elif name == "extend":
        add_unknown(state, container, items_of(state, first).typical)
    elif name in ("pop", "remove", "clear", "sort", "reverse"):
        typical = _any_item(state, container)
        container.fields.clear()
        container.rest, container.closed = typical, False
        return typical
    return unknown()


def _call_dict_method(state: RootState, container: Dict, name: str, first: Value, arguments: Arguments) -> Value:
    if name in ("items", "values", "keys"):
        pairs: list[tuple[Value, Value]] = [
            (Const(key), item(state, container, Const(key))) for key in list(container.fields)
        ]
        if not container.closed:
            pairs = [(unknown(), _any_item(state, container))]
        rows = [{"items": sequence(state, pair), "keys": pair[0], "values": pair[1]}[name] for pair in pairs]
        made = sequence(state, rows, "list") if container.closed else open_sequence(state, rows[0])
        if (worlds := may_have_items(state, container)) != ALWAYS:
            made = open_sequence(state, _any_item(state, made))
            made.filled = worlds
        return made
    if name == "update":
        merge(state, container, first if arguments.positional else dictionary(state, ()), arguments.node)
        merge(state, container, dictionary(state, arguments.keywords.items()), arguments.node)
        return NONE
    if name not in ("get", "pop", "setdefault"):
        return unknown()
    if not isinstance(first, Const):
        return item(state, container, first)
    default = arguments.get(1) or NONE
    if first.value in container.fields:
        found = state.pick(
            operators.is_bound(state, container.fields[first.value]), item(state, container, first), default
        )
    else:
        found = default if container.closed else item(state, container, first)
    if name == "setdefault":
        store(state, container, first, found, arguments.node)
    elif name == "pop" and first.value in container.fields:
        _note_change(state, container, first.value, None, arguments.node)
        state.write(container, first.value, Unbound(state.site(arguments.node), state.path), unknown)
        if isinstance(container.fields[first.value], Unbound):
            del container.fields[first.value]
    return found


def copy(state: RootState, container: Container) -> Container:
    made: Container = sequence(state, container.fields.values(), container.type_name)
    if isinstance(container, Dict):
        made = dictionary(state, container.fields.items())
    made.closed, made.rest, made.taints = container.closed, container.rest, container.taints or NO_TAINTS
    made.relevance = container.relevance
    return made
