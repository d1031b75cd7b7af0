"""`isinstance`, and comparisons of classes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce

from ddpfix.flow.domain.builtin_objects import Container, Dict, Seq
from ddpfix.flow.domain.objects import Class, Kind, Object
from ddpfix.flow.domain.values import AtLeast, Const, External, Guarded, Value
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import operators
from ddpfix.flow.interp.state import RootState


def classes_in(value: Value) -> Iterator[Value]:
    """The classes in the second argument of `isinstance`."""
    if isinstance(value, Seq) and value.closed:
        for member in value.fields.values():
            yield from classes_in(member)
    else:
        yield value


def is_instance(state: RootState, value: Value, classes: Value) -> Cond:
    if isinstance(classes, Guarded):
        return state.where(classes, lambda option: is_instance(state, value, option))
    if not (isinstance(classes, Seq) and classes.closed):
        return state.where(value, lambda option: is_of(state, option, classes, is_exact=False))
    return reduce(state.logic.either, [is_instance(state, value, cls) for cls in classes.fields.values()], NEVER)


def is_of(state: RootState, value: Value, cls: Value, *, is_exact: bool) -> Cond:
    name = cls.name if isinstance(cls, External) else cls.node.name if isinstance(cls, Class) else ""
    if isinstance(value, Const):
        return ALWAYS if type(value.value).__name__ == name else NEVER
    if isinstance(value, AtLeast) and name != "str":  # which it is if it comes straight from the environment
        return ALWAYS if name == "int" else NEVER
    if not isinstance(value, Object) or isinstance(value, Class) or not isinstance(cls, External | Class):
        return state.guess()
    if isinstance(cls, Class) and value.cls:
        return ALWAYS if cls in value.cls.lineage[: 1 if is_exact else None] else NEVER
    if isinstance(value, Container):
        kinds = ("dict", "Dict", "Mapping") if isinstance(value, Dict) else (value.type_name, "Sequence", "Iterable")
        return ALWAYS if name in kinds and isinstance(cls, External) else NEVER
    made_by = [value.maker, *(value.cls.foreign_bases if value.cls else ())]
    if (found := state.hooks.is_instance(state, value, cls, is_exact)) is not None:
        return found
    if value.kind is not Kind.UNKNOWN and any(maker.endswith(f".{name}") for maker in made_by):
        return ALWAYS
    if (value.is_model or value.cls) and isinstance(cls, External) and cls.dotted.startswith("builtins."):
        return NEVER
    return operators.predicate_for(state, value, ("is a", name), name)


def same_class(left: External | Class, right: External | Class) -> Cond:
    if isinstance(left, External) and isinstance(right, External):
        return ALWAYS if left.name == right.name else NEVER
    return ALWAYS if left is right else NEVER
