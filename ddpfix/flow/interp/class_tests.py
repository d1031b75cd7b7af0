"""`isinstance` and `type`, above all as they tell a wrapper from a model."""

from __future__ import annotations

from collections.abc import Iterator

from ddpfix import libraries
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.values import Const, Container, Dict, External, Guarded, Kind, Object, Seq, Value, Wrapped
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import operators
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import loaders, wrapping
from ddpfix.libraries.schema import Role


def is_secretly_wrapped(state: RootState, value: Object) -> Cond:
    """Where a value that came from outside is a wrapper already."""
    if "is wrapped" in value.predicates or (value.kind is Kind.UNKNOWN and not value.is_model):
        return operators.predicate_for(state, value, "is wrapped", "wrapped")
    return NEVER


def is_parallel(state: RootState, value: Value) -> Cond:
    def test(option: Value) -> Cond:
        if isinstance(option, Wrapped):
            return NEVER if option.spec.is_transparent else ALWAYS
        return is_secretly_wrapped(state, option) if isinstance(option, Object) else NEVER

    return state.where(value, test)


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
        return state.where(value, lambda option: _is_instance(state, option, classes))
    found = NEVER
    for cls in classes.fields.values():
        found = state.logic.either(found, is_instance(state, value, cls))
    return found


def _is_instance(state: RootState, value: Value, cls: Value) -> Cond:
    name = cls.dotted.rpartition(".")[2] if isinstance(cls, External) else cls.label if isinstance(cls, Class) else ""
    if isinstance(value, Const):
        return ALWAYS if type(value.value).__name__ == name else NEVER
    if not isinstance(value, Object) or isinstance(value, Class) or not name:
        return state.guess()
    if name == "Module" and (isinstance(value, Wrapped) or value.is_model or (value.cls and value.cls.is_module)):
        return ALWAYS
    if isinstance(cls, Class) and (value.cls or isinstance(value, Wrapped | Container)):
        return ALWAYS if value.cls and cls in value.cls.lineage else NEVER
    if isinstance(value, Wrapped):
        return ALWAYS if wrapping.wrapper_of(cls) in value.spec.lineage else NEVER
    if wrapping.wrapper_of(cls):
        return is_secretly_wrapped(state, value)
    return _is_other_instance(state, value, cls, name)


def _is_other_instance(state: RootState, value: Object, cls: Value, name: str) -> Cond:
    meaning = libraries.meaning_of(cls.dotted) if isinstance(cls, External) else None
    is_builtin = isinstance(cls, External) and cls.dotted.startswith("builtins.")
    if isinstance(value, Container):
        kinds = ("dict", "Dict", "Mapping") if isinstance(value, Dict) else (value.label, "Sequence", "Iterable")
        return ALWAYS if name in kinds else NEVER
    made_by = [value.maker, *(value.cls.foreign_bases if value.cls else ())]
    if value.kind is not Kind.UNKNOWN and any(maker.endswith(f".{name}") for maker in made_by):
        return ALWAYS
    if isinstance(meaning, Role) and meaning in loaders.KINDS and value.kind is not Kind.UNKNOWN:
        return NEVER
    if (value.is_model or value.cls) and (is_builtin or meaning is Role.OPAQUE_WRAPPER):
        return NEVER
    return operators.predicate_for(state, value, ("is a", name), name)


def is_exactly(state: RootState, value: Object, cls: Value) -> Cond:
    """Where `type(value) is cls`."""
    if isinstance(cls, Class) and value.cls:
        return ALWAYS if value.cls is cls else NEVER
    if isinstance(value, Wrapped) and isinstance(cls, External):
        return ALWAYS if value.cls is None and value.spec is wrapping.wrapper_of(cls) else NEVER
    return _is_instance(state, value, cls)


def same_class(state: RootState, left: External | Class, right: External | Class) -> Cond:
    if isinstance(left, External) and isinstance(right, External):
        return ALWAYS if left.dotted.rpartition(".")[2] == right.dotted.rpartition(".")[2] else NEVER
    return ALWAYS if left is right else NEVER


def class_names(value: Object) -> list[str] | None:
    """The names in `type(value).__mro__`, as far as wrappers go; None if they are not known."""
    own = [cls.label for cls in value.cls.lineage] if value.cls else []
    if isinstance(value, Wrapped):
        return own + [wrapper.name for wrapper in value.spec.lineage]
    return own or (["<model>"] if value.is_model or value.kind is not Kind.UNKNOWN else None)
