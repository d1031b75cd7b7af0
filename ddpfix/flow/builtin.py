"""Python's built-in functions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from functools import partial

from ddpfix.flow import (
    calls,
    containers,
    expressions,
    loaders,
    operators,
    outside,
    reflection,
    unknowns,
    uses,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import ALWAYS, NEVER
from ddpfix.flow.facts import Access
from ddpfix.flow.frames import Frame
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NONE,
    Alt,
    AtLeast,
    Const,
    Container,
    Kind,
    Object,
    Seq,
    Super,
    Value,
    Weight,
    alts_of,
    data,
    text_of,
)

_Builtin = Callable[[Run, Arguments], Value | None]
_NEED_NO_ARGUMENT = ("dict", "exit", "list", "locals", "super")


def call(run: Run, name: str, arguments: Arguments) -> Value:
    if name == "print":
        return NONE
    handler = _BUILTINS.get(name)
    found = handler(run, arguments) if handler and (arguments.positional or name in _NEED_NO_ARGUMENT) else None
    return found or unknowns.call(run, name, arguments)


def _number(run: Run, arguments: Arguments) -> Value:
    def convert(value: Value) -> Value:
        if text := text_of(value):
            return Const(int(text)) if text.lstrip("-").isdecimal() and len(text) < 20 else data()
        return data() if value.marks or not isinstance(value, Const | AtLeast | Object) else value

    first = arguments.positional[0]
    return run.choose(Alt(alt.when, convert(alt.value)) for alt in alts_of(first))


def _text(run: Run, arguments: Arguments) -> Value | None:
    first = arguments.positional[0]
    if isinstance(first, Const):
        return Const(str(first.value))
    return first if type(first) is Object and not first.marks and not first.weight else None


def _extreme(is_largest: bool) -> _Builtin:
    def handle(run: Run, arguments: Arguments) -> Value | None:
        if len(arguments.positional) == 1:
            _items(run, arguments)
        if len(arguments.positional) != 2 or not any(map(operators.is_launch_number, arguments.positional)):
            return None
        a, b = arguments.positional
        return run.pick(operators.compare(run, ast.Gt() if is_largest else ast.Lt(), a, b), a, b)

    return handle


def _length(run: Run, arguments: Arguments) -> Value:
    first = arguments.positional[0]
    if expression := arguments.first_expression:
        uses.note(run, Access.LENGTH, "__len__", arguments.node, expression, first)
    if isinstance(first, Seq) and first.closed and first.label == "tuple":
        return Const(len(first.fields))
    return (
        _unknown_length(run, first) if first.weight is Weight.CARGO else run.each(first, partial(_unknown_length, run))
    )


def _unknown_length(run: Run, first: Value) -> Value:
    """The same unknown each time, so that two tests of one length agree."""
    if isinstance(first, Container):
        first.length = first.length or data()
        return first.length
    if type(first) is not Object or first.marks:
        return data()
    length = outside.field_of(run, first, "len()")
    if isinstance(length, Object):
        length.is_launch_like = first.is_launch_like
    return length


def _range(run: Run, arguments: Arguments) -> Value:
    made = data("range")
    if len(arguments.positional) == 1 and (count := arguments.positional[0]).weight is Weight.FLAG:
        made.fields["len()"], made.weight = count, Weight.FLAG
    return made


def _map(run: Run, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    items = _items(run, arguments, 1)
    if items.exact is None or len(items.exact) > expressions.MOST_UNROLLED:
        return containers.open_sequence(
            run, calls.call(run, arguments.positional[0], Arguments(arguments.node, [items.typical]))
        )
    mapped = [calls.call(run, arguments.positional[0], Arguments(arguments.node, [item])) for item in items.exact]
    return containers.sequence(run, mapped, "list")


def _items(run: Run, arguments: Arguments, index: int = 0) -> containers.Items:
    value = arguments.positional[index]
    expression = arguments.expression_of(value)
    return expressions.iterate(run, expression, value) if expression else containers.items_of(run, value)


def _passing_on(made: Seq, sources: list[Value]) -> Seq:
    """Let a loop over `made` count as one over the loaders among the sources."""
    made.inner_items = tuple(source for source in sources if source.weight is Weight.CARGO)
    if made.inner_items:
        made.weight = Weight.CARGO
    return made


def _collect(run: Run, arguments: Arguments) -> Value:
    if not arguments.positional:
        return containers.sequence(run, (), "list")
    if vars(first := arguments.positional[0]).get("label") == "range":
        return first
    if isinstance(first, Seq) and first.fields and not first.closed:
        return containers.copy(run, first)
    items = _items(run, arguments)
    if items.exact is None:
        return containers.open_sequence(run, items.typical)
    return containers.sequence(run, items.exact, "list")


def _reorder(run: Run, arguments: Arguments) -> Value:
    return containers.open_sequence(run, _items(run, arguments).typical)


def _iter(run: Run, arguments: Arguments) -> Value:
    loaders.note_loop(run, arguments.node, arguments.positional[0])
    return _passing_on(containers.open_sequence(run, _items(run, arguments).typical), arguments.positional)


def _next(run: Run, arguments: Arguments) -> Value:
    return containers.items_of(run, arguments.positional[0]).typical


def _enumerate(run: Run, arguments: Arguments) -> Value:
    items = _items(run, arguments)
    if items.exact is None or len(list(arguments)) > 1:
        pair = containers.sequence(run, [data(), items.typical])
        return _passing_on(containers.open_sequence(run, pair), arguments.positional[:1])
    return containers.sequence(run, [containers.sequence(run, [Const(i), item]) for i, item in enumerate(items.exact)])


def _zip(run: Run, arguments: Arguments) -> Value:
    columns = [_items(run, arguments, index) for index in range(len(arguments.positional))]
    lengths = [len(column.exact) for column in columns if column.exact is not None]
    if arguments.is_open:
        return data(marks=arguments.marks)
    if not lengths:
        row = containers.sequence(run, [column.typical for column in columns])
        return _passing_on(containers.open_sequence(run, row), arguments.positional)
    rows = ([c.exact[i] if c.exact is not None else c.typical for c in columns] for i in range(min(lengths)))
    return containers.sequence(run, [containers.sequence(run, row) for row in rows])


def _dict(run: Run, arguments: Arguments) -> Value:
    made = containers.dictionary(run, ())
    if arguments.positional:
        first = run.narrow(arguments.positional[0])
        if isinstance(first, Object) and first.kind in (Kind.WEIGHTS, Kind.CHECKPOINT):
            return first
        pairs = containers.items_of(run, first).exact if isinstance(first, Seq) else None
        for key, value in (containers.unpack(run, pair, 2) for pair in pairs or ()):
            containers.store(run, made, key, value, arguments.node)
        if pairs is None:
            containers.merge(run, made, first, arguments.node)
    containers.merge(run, made, containers.dictionary(run, arguments.keywords.items()), arguments.node)
    made.closed &= not arguments.is_open
    return made


def _quantify(is_all: bool) -> _Builtin:
    def handle(run: Run, arguments: Arguments) -> Value | None:
        items = _items(run, arguments).exact
        if items is None:
            return None
        found, join = (ALWAYS, run.logic.both) if is_all else (NEVER, run.logic.either)
        for item in items:
            found = join(found, operators.truth(run, item))
        return run.flag(found)

    return handle


def _vars(run: Run, arguments: Arguments) -> Value | None:
    first = arguments.positional[0]
    return first if type(first) is Object and first.cls is None else None


def _locals(run: Run, arguments: Arguments) -> Value | None:
    return containers.dictionary(run, run.frame.fields.items()) if run.frame.function else None


def _super(run: Run, arguments: Arguments) -> Value | None:
    frame: Frame | None = run.frame
    while frame and not (frame.function and frame.function.owner):
        frame = frame.outer
    if frame and frame.function and frame.function.owner and frame.arguments and frame.arguments.positional:
        named = arguments.get(0)
        return Super(frame.arguments.positional[0], named if isinstance(named, Class) else frame.function.owner)
    return None


def _exit(run: Run, arguments: Arguments) -> Value:
    run.heavy_stores += 1  # ending the program is never idle
    run.rule_out(NEVER if run.path == ALWAYS else ALWAYS)
    return NONE


_BUILTINS: dict[str, _Builtin] = {
    "all": _quantify(is_all=True),
    "any": _quantify(is_all=False),
    "bool": lambda run, arguments: run.flag(operators.truth(run, arguments.positional[0])),
    "dict": _dict,
    "enumerate": _enumerate,
    "exit": _exit,
    "float": _number,
    "getattr": lambda run, arguments: reflection.call_getattr(run, arguments),
    "hasattr": lambda run, arguments: reflection.call_hasattr(run, arguments),
    "int": _number,
    "isinstance": lambda run, arguments: reflection.call_isinstance(run, arguments),
    "iter": _iter,
    "len": _length,
    "list": _collect,
    "locals": _locals,
    "map": _map,
    "max": _extreme(is_largest=True),
    "min": _extreme(is_largest=False),
    "next": _next,
    "range": _range,
    "reversed": _reorder,
    "set": _collect,
    "setattr": lambda run, arguments: reflection.call_setattr(run, arguments),
    "sorted": _reorder,
    "str": _text,
    "super": _super,
    "tuple": _collect,
    "type": lambda run, arguments: reflection.call_type(run, arguments),
    "vars": _vars,
    "zip": _zip,
}
