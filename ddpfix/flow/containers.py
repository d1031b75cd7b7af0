"""Dicts and sequences: making them, their items, their methods, and loops over them."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from ddpfix.flow import checkpoints, operators, outside
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import ALWAYS, NEVER, Cond, Sort
from ddpfix.flow.facts import DictChanged
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NO_MARKS,
    NONE,
    Alt,
    Choice,
    Const,
    Container,
    Dict,
    Function,
    Kind,
    Object,
    Seq,
    Unbound,
    Value,
    Weight,
    Weights,
    data,
    is_missing,
    possible,
)

_MOST_CANDIDATES = 12


class Items(NamedTuple):
    """What a loop gets: each item, if they are known, and one that stands for all."""

    exact: list[Value] | None
    typical: Value


def sequence(run: Run, items: Iterable[Value], label: str = "tuple") -> Seq:
    made = Seq(label)
    made.born, made.loop_depth = run.path, len(run.loops)
    for index, item in enumerate(items):
        made.fields[index] = item
        if item.weight or item.marks:
            run.absorb(made, item)
    return made


def open_sequence(run: Run, typical: Value) -> Seq:
    made = sequence(run, (), "list")
    add_unknown(run, made, typical)
    return made


def dictionary(run: Run, items: Iterable[tuple[Hashable, Value]]) -> Dict:
    made = Dict("dict")
    made.born = run.path
    for key, item in items:
        made.fields[key] = item
        if item.weight or item.marks:
            made.hot |= {key}
            run.absorb(made, item)
    return made


def add_unknown(run: Run, container: Container, item: Value) -> None:
    """Put an item in under a key that is not known."""
    old, container.closed, container.length = container.rest, False, None
    container.filled = run.logic.either(container.filled, run.path)
    if old is None:
        container.rest = item
    elif old.weight or item.weight:
        container.rest = run.pick(run.guess() if run.path == container.born else run.path, item, old)
    else:
        container.rest = data(marks=old.marks | item.marks)
    run.absorb(container, item)


def merge(run: Run, target: Dict, source: Value, node: ast.AST) -> None:
    """`target.update(source)`."""
    source = run.narrow(source)
    if isinstance(source, Dict):
        for key, item in list(source.fields.items()):
            store(run, target, Const(key), item, node)
    if not (isinstance(source, Dict) and source.closed):
        target.closed, target.filled = False, run.logic.either(target.filled, run.path)
        target.marks |= source.marks
        for key, default in list(target.fields.items()):
            if isinstance(default, Const) and not (isinstance(source, Dict) and key in source.fields):
                run.replace(target, key, outside.setting(run, str(key), default))


def release(run: Run, value: Value) -> None:
    """A container went to code that is not followed, which may fill it, as `broadcast_object_list` does."""
    for option in possible(value):
        if isinstance(option, Container) and option.label != "tuple":
            option.closed, option.filled = False, run.logic.either(option.filled, run.path)
            for key, item in list(option.fields.items()):
                if any(map(is_missing, possible(item))):
                    run.replace(option, key, data(marks=item.marks))
            if option.rest and any(map(is_missing, possible(option.rest))):
                option.rest = data(marks=option.rest.marks)


def item(run: Run, holder: Value, key: Value) -> Value:
    """`holder[key]`, where the holder is no choice."""
    if not isinstance(holder, Object):
        return data()
    if holder.kind is Kind.LEFT_ALONE:
        return holder
    holder.was_indexed = True
    if isinstance(key, Choice) and isinstance(holder, Container):
        return run.each(key, lambda one: item(run, holder, one))
    if not isinstance(key, Const):
        return _any_item(run, holder) if isinstance(holder, Container) else data(holder.label, holder.marks)
    if holder.kind is Kind.ENVIRON:
        return outside.variable(run, str(key.value), None)
    index = key.value
    if isinstance(holder, Seq) and isinstance(index, int) and index < 0 and holder.closed:
        index += len(holder.fields)
    if isinstance(holder, Container) and index not in holder.fields and holder.rest:
        return holder.rest
    found = outside.field_of(run, holder, index)
    if isinstance(found, Choice):
        return run.narrow(run.choose(alt for alt in found.alts if not isinstance(alt.value, Unbound)))
    return found


def _any_item(run: Run, container: Container) -> Value:
    held = [*container.fields.values(), *filter(None, [container.rest])]
    if len(held) == 1 and not isinstance(held[0], Const):
        return held[0]
    is_registry = all(isinstance(one, Class | Function) for one in held)
    if not held or len(held) > _MOST_CANDIDATES or not (is_registry or container.weight is Weight.CARGO):
        return data(marks=container.marks)
    alts, left = [], ALWAYS
    for one in held[:-1]:
        chosen = run.logic.atom(Sort.OPTION) if is_registry else run.guess()
        alts.append(Alt(run.logic.both(left, chosen), one))
        left = run.logic.without(left, chosen)
    return run.choose([*alts, Alt(left, held[-1])])


def store(run: Run, holder: Object, key: Value, value: Value, node: ast.AST) -> None:
    """`holder[key] = value`."""
    if isinstance(key, Const):
        _note_change(run, holder, key.value, value, node)
        run.write(holder, key.value, value, lambda: _absent(run, holder, key.value, node))
    elif isinstance(holder, Container):
        # Any of the known items may be the one that is replaced.
        for known, old in list(holder.fields.items()):
            if isinstance(old, Const) or (value.weight is Weight.CARGO and not isinstance(old, Weights)):
                run.write(holder, known, value if value.weight else data(marks=value.marks), data)
        checkpoints.note_key(run, holder, key)
        add_unknown(run, holder, value)
    else:
        holder.marks |= value.marks


def _absent(run: Run, holder: Object, key: Hashable, node: ast.AST) -> Value:
    if isinstance(holder, Container) and holder.closed:
        return Unbound(run.site(node), run.path)
    return outside.field_of(run, holder, key)


def _note_change(run: Run, holder: Object, key: Hashable, value: Value | None, node: ast.AST) -> None:
    if run.frame.arguments and isinstance(key, str) and any(given is holder for given in run.frame.arguments):
        run.record(DictChanged(run.place(node), holder, key, value))


def may_have_items(run: Run, value: Value) -> Cond:
    """Where a loop may run at all. What only the first rank fills is empty on the others."""
    if isinstance(value, Choice):
        return run.where(value, lambda option: NEVER if _is_empty(option) else may_have_items(run, option))
    if isinstance(value, Container) and not _is_empty(value):
        found = value.filled
        for held in value.fields.values():
            found = run.logic.either(found, operators.is_bound(run, held))
        return run.logic.worlds[found] or ALWAYS
    if isinstance(value, Object) and value.label == "range" and "len()" in value.fields:
        return run.logic.worlds[operators.truth(run, value.fields["len()"])]
    return ALWAYS


def _is_empty(value: Value) -> bool:
    return isinstance(value, Container) and value.closed and not value.fields


def items_of(run: Run, value: Value) -> Items:
    if isinstance(value, Choice):
        alts = [alt for alt in run.feasible(value) if not is_missing(alt.value)]
        parts = [(alt.when, items_of(run, alt.value)) for alt in alts]
        if not any(isinstance(alt.value, Container) for alt in alts):
            return Items(None, data(marks=value.marks))
        typical = run.choose(Alt(when, part.typical) for when, part in parts)
        exact = [part.exact for _, part in parts if part.exact is not None]
        if len(exact) < len(parts) or len({len(one) for one in exact}) != 1:
            return Items(None, typical)
        whens = [when for when, _ in parts]
        return Items([run.choose(map(Alt, whens, column)) for column in zip(*exact, strict=True)], typical)
    if isinstance(value, Dict):
        return Items([Const(key) for key in value.fields] if value.closed else None, data())
    if isinstance(value, Seq):
        return Items(list(value.fields.values()) if value.closed else None, _any_item(run, value))
    if isinstance(value, Object) and value.kind is Kind.LEFT_ALONE:
        return Items(None, value)
    return Items(None, data(marks=value.marks))


def unpack(run: Run, value: Value, count: int) -> list[Value]:
    if isinstance(value, Seq) and value.closed and len(value.fields) == count:
        return list(value.fields.values())
    if type(value) is Object and value.kind is Kind.INSTANCE and all(index in value.fields for index in range(count)):
        return [value.fields[index] for index in range(count)]  # a named tuple
    if isinstance(value, Choice) and any(isinstance(option, Seq) for option in possible(value)):
        alts = [alt for alt in run.feasible(value) if not is_missing(alt.value)]
        rows = [[Alt(alt.when, part) for part in unpack(run, alt.value, count)] for alt in alts]
        return [run.choose(row[index] for row in rows) for index in range(count)]
    if isinstance(value, Seq) and value.rest and not value.fields and value.rest.weight:
        return [value.rest] * count
    if isinstance(value, Object) and value.kind is Kind.LEFT_ALONE:
        return [value] * count
    parts = [data(marks=value.marks) for _ in range(count)]
    for part in parts:
        part.is_option = isinstance(value, Object) and value.is_option
    return list(parts)


def call_method(run: Run, container: Container, name: str, arguments: Arguments) -> Value:
    first, container.length = arguments.get(0) or NONE, None
    if name == "copy":
        return copy(run, container)
    if isinstance(container, Dict):
        return _call_dict_method(run, container, name, first, arguments)
    is_once = all(loop.is_unrolled for loop in run.loops[container.loop_depth :])
    if name == "append" and container.closed and run.path == container.born and is_once:
        run.replace(container, len(container.fields), first)
    elif name in ("append", "add", "insert"):
        add_unknown(run, container, arguments.positional[-1] if arguments.positional else NONE)
    elif name == "extend":
        add_unknown(run, container, items_of(run, first).typical)
    elif name in ("pop", "remove", "clear", "sort", "reverse"):
        typical = _any_item(run, container)
        container.fields.clear()
        container.rest, container.closed = typical, False
        return typical
    return data()


def _call_dict_method(run: Run, container: Dict, name: str, first: Value, arguments: Arguments) -> Value:
    if name in ("items", "values", "keys"):
        pairs = [(Const(key), item(run, container, Const(key))) for key in list(container.fields)]
        if not container.closed:
            pairs = [(data(), _any_item(run, container))]  # type: ignore[list-item]
        rows = [{"items": sequence(run, pair), "keys": pair[0], "values": pair[1]}[name] for pair in pairs]
        made = sequence(run, rows, "list") if container.closed else open_sequence(run, rows[0])
        if (worlds := may_have_items(run, container)) != ALWAYS:
            made = open_sequence(run, _any_item(run, made))
            made.filled = worlds
        return made
    if name == "update":
        merge(run, container, first if arguments.positional else dictionary(run, ()), arguments.node)
        merge(run, container, dictionary(run, arguments.keywords.items()), arguments.node)
        return NONE
    if name not in ("get", "pop", "setdefault"):
        return data()
    if not isinstance(first, Const):
        return item(run, container, first)
    default = arguments.get(1) or NONE
    if first.value in container.fields:
        found = run.pick(operators.is_bound(run, container.fields[first.value]), item(run, container, first), default)
    else:
        found = default if container.closed else item(run, container, first)
    if name == "setdefault":
        store(run, container, first, found, arguments.node)
    elif name == "pop" and first.value in container.fields:
        _note_change(run, container, first.value, None, arguments.node)
        run.write(container, first.value, Unbound(run.site(arguments.node), run.path), data)
        if isinstance(container.fields[first.value], Unbound):
            del container.fields[first.value]
    return found


def copy(run: Run, container: Container) -> Container:
    made: Container = sequence(run, container.fields.values(), container.label)
    if isinstance(container, Dict):
        made = dictionary(run, container.fields.items())
    made.closed, made.rest, made.marks = container.closed, container.rest, container.marks or NO_MARKS
    made.weight = container.weight
    return made
