"""The built-in functions that ask an object about itself, or reach its attributes by name."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Object, TypeOf, Wrapped, unknown
from ddpfix.flow.domain.values import NONE, Case, Value, cases_of, possible, text_of
from ddpfix.flow.interp import attributes, class_tests
from ddpfix.flow.interp.state import RootState


def _probe(state: RootState, access: Access, name: str, arguments: Arguments) -> Use | None:
    expression, subject = arguments.first_expression, arguments.positional[0]
    if expression is None:
        return None
    return state.hooks.use(state, access, name, arguments.node, expression, subject, arguments.get(1))


def call_isinstance(state: RootState, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    _probe(state, Access.CLASS_TEST, "", arguments)
    return state.flag(class_tests.is_instance(state, *arguments.positional))


def call_type(state: RootState, arguments: Arguments) -> Value:
    _probe(state, Access.CLASS_TEST, "", arguments)
    cases = cases_of(arguments.positional[0])
    return state.choose(Case(c.when, TypeOf(c.value) if isinstance(c.value, Object) else unknown()) for c in cases)


def call_hasattr(state: RootState, arguments: Arguments) -> Value | None:
    if (name := text_of(arguments.get(1))) is None:
        return state.flag(state.guess()) if arguments.positional[0].relevance else None
    _probe(state, Access.PROBE, name, arguments)
    return state.flag(attributes.has(state, arguments.positional[0], name))


def call_getattr(state: RootState, arguments: Arguments) -> Value | None:
    subject, name, default = arguments.positional[0], text_of(arguments.get(1)), arguments.get(2)
    node, expression = arguments.node, arguments.first_expression
    if name is None or expression is None or not isinstance(node, ast.expr):
        picked = unknown(taints=subject.taints)
        picked.site = state.site(node)
        return picked
    if default is None:
        return attributes.read(state, node, expression, subject, name)
    use = _probe(state, Access.PROBE, name, arguments)
    if use and (inside := state.hooks.blocked_result(state, use, None)):
        return state.pick(attributes.has(state, subject, name), inside, default)
    is_plain = type(subject) is Object and not subject.is_model and not (subject.cls and name in subject.fields)
    if is_plain and isinstance(subject, Object) and state.hooks.has_attribute(state, subject, name) is None:
        return attributes.get(state, subject, name, node)  # an option with a default is still that option
    present = attributes.has(state, subject, name)
    if not state.can(present):
        return default
    with state.assume(present):
        found = attributes.get(state, subject, name, node)
    return state.pick(present, found, default)


def call_setattr(state: RootState, arguments: Arguments) -> Value | None:
    subject, name, value = arguments.positional[0], text_of(arguments.get(1)), arguments.get(2)
    node, expression = arguments.node, arguments.first_expression
    if name and value and expression and isinstance(node, ast.expr):
        attributes.write(state, node, expression, subject, name, value)
        return NONE
    state.hooks.on_mutate(state, node, subject)
    state.hooks.on_escape(state, node, arguments.taints)
    for option in possible(subject):
        if isinstance(option, Wrapped):
            option.takes_any_name = True
    return NONE
