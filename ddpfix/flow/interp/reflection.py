"""The built-in functions that ask an object about itself, or reach its attributes by name."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import Access, Effect, Use
from ddpfix.flow.domain.values import (
    NONE,
    Case,
    Object,
    TypeOf,
    Value,
    Wrapped,
    cases_of,
    possible,
    text_of,
    unknown,
    wrappers_of,
)
from ddpfix.flow.interp import attributes, class_tests
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import autograd, uses, wrapping


def _probe(state: RootState, access: Access, name: str, arguments: Arguments) -> Use | None:
    expression = arguments.first_expression
    use = uses.note(state, access, name, arguments.node, expression, arguments.positional[0]) if expression else None
    if use and any(wrappers_of(use.subject)):
        use.other = arguments.get(1)
        state.frame.has_probed |= name not in uses.WRAPPER_ONLY and access is Access.PROBE
    return use


def call_isinstance(state: RootState, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    value, classes = arguments.positional
    _probe(state, Access.CLASS_TEST, "", arguments)
    if any(wrappers_of(value)) and not any(wrapping.wrapper_of(cls) for cls in class_tests.classes_in(classes)):
        state.frame.has_probed = True
    return state.flag(class_tests.is_instance(state, value, classes))


def call_type(state: RootState, arguments: Arguments) -> Value:
    _probe(state, Access.CLASS_TEST, "", arguments)
    cases = cases_of(arguments.positional[0])
    return state.choose(Case(a.when, TypeOf(a.value) if isinstance(a.value, Object) else unknown()) for a in cases)


def call_hasattr(state: RootState, arguments: Arguments) -> Value | None:
    if (name := text_of(arguments.get(1))) is None:
        return state.flag(state.guess()) if arguments.positional[0].relevance else None
    _probe(state, Access.PROBE, name, arguments)
    return state.flag(attributes.has(state, arguments.positional[0], name))


def call_getattr(state: RootState, arguments: Arguments) -> Value | None:
    subject, name, default = arguments.positional[0], text_of(arguments.get(1)), arguments.get(2)
    node, expression = arguments.node, arguments.first_expression
    if name is None or expression is None or not isinstance(node, ast.expr):
        return unknown(taints=subject.taints)
    if default is None:
        return attributes.read(state, node, expression, subject, name)
    use = _probe(state, Access.PROBE, name, arguments)
    if name not in uses.WRAPPER_ONLY and name != "_orig_mod" and (inside := autograd.from_inside(state, use)):
        return state.pick(attributes.has(state, subject, name), inside, default)
    is_unknown = type(subject) is Object and not subject.is_model and name not in uses.WRAPPER_ONLY
    if is_unknown and isinstance(subject, Object) and not (subject.cls and name in subject.fields):
        return attributes.get(state, subject, name, node)
    present, outer = attributes.has(state, subject, name), state.path
    if not state.can(present):
        return default
    state.path = state.logic.both(outer, present)
    found = attributes.get(state, subject, name, node)
    state.path = outer
    return state.pick(present, found, default)


def call_setattr(state: RootState, arguments: Arguments) -> Value | None:
    subject, name, value = arguments.positional[0], text_of(arguments.get(1)), arguments.get(2)
    node, expression = arguments.node, arguments.first_expression
    if name and value and expression and isinstance(node, ast.expr):
        attributes.write(state, node, expression, subject, name, value)
        return NONE
    autograd.sink(state, node, Effect.CHANGE, subject.taints)
    autograd.sink(state, node, Effect.ESCAPE, arguments.taints)
    for option in possible(subject):
        if isinstance(option, Wrapped):
            option.takes_any_name = True
    return NONE
