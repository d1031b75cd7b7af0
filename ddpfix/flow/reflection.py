"""The built-in functions that ask an object about itself, or reach its attributes by name."""

from __future__ import annotations

import ast

from ddpfix.flow import (
    attributes,
    class_tests,
    gradients,
    uses,
    wrapping,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.facts import Access, Effect, Use
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NONE,
    Alt,
    Object,
    TypeOf,
    Value,
    Wrapped,
    alts_of,
    data,
    layers,
    possible,
    text_of,
)


def _probe(run: Run, access: Access, name: str, arguments: Arguments) -> Use | None:
    expression = arguments.first_expression
    use = uses.note(run, access, name, arguments.node, expression, arguments.positional[0]) if expression else None
    if use and any(layers(use.subject)):
        use.other = arguments.get(1)
        run.frame.has_probed |= name not in uses.WRAPPER_ONLY and access is Access.PROBE
    return use


def call_isinstance(run: Run, arguments: Arguments) -> Value | None:
    if len(arguments.positional) != 2:
        return None
    value, classes = arguments.positional
    _probe(run, Access.CLASS_TEST, "", arguments)
    if any(layers(value)) and not any(wrapping.wrapper_of(cls) for cls in class_tests.classes_in(classes)):
        run.frame.has_probed = True
    return run.flag(class_tests.is_instance(run, value, classes))


def call_type(run: Run, arguments: Arguments) -> Value:
    _probe(run, Access.CLASS_TEST, "", arguments)
    alts = alts_of(arguments.positional[0])
    return run.choose(Alt(a.when, TypeOf(a.value) if isinstance(a.value, Object) else data()) for a in alts)


def call_hasattr(run: Run, arguments: Arguments) -> Value | None:
    if (name := text_of(arguments.get(1))) is None:
        return run.flag(run.guess()) if arguments.positional[0].weight else None
    _probe(run, Access.PROBE, name, arguments)
    return run.flag(attributes.has(run, arguments.positional[0], name))


def call_getattr(run: Run, arguments: Arguments) -> Value | None:
    subject, name, default = arguments.positional[0], text_of(arguments.get(1)), arguments.get(2)
    node, expression = arguments.node, arguments.first_expression
    if name is None or expression is None or not isinstance(node, ast.expr):
        return data(marks=subject.marks)
    if default is None:
        return attributes.read(run, node, expression, subject, name)
    use = _probe(run, Access.PROBE, name, arguments)
    if name not in uses.WRAPPER_ONLY and name != "_orig_mod" and (inside := gradients.from_inside(run, use)):
        return run.pick(attributes.has(run, subject, name), inside, default)
    is_unknown = type(subject) is Object and not subject.is_model and name not in uses.WRAPPER_ONLY
    if is_unknown and isinstance(subject, Object) and not (subject.cls and name in subject.fields):
        return attributes.get(run, subject, name, node)
    present, outer = attributes.has(run, subject, name), run.path
    if not run.can(present):
        return default
    run.path = run.logic.both(outer, present)
    found = attributes.get(run, subject, name, node)
    run.path = outer
    return run.pick(present, found, default)


def call_setattr(run: Run, arguments: Arguments) -> Value | None:
    subject, name, value = arguments.positional[0], text_of(arguments.get(1)), arguments.get(2)
    node, expression = arguments.node, arguments.first_expression
    if name and value and expression and isinstance(node, ast.expr):
        attributes.write(run, node, expression, subject, name, value)
        return NONE
    gradients.sink(run, node, Effect.CHANGE, subject.marks)
    gradients.sink(run, node, Effect.ESCAPE, arguments.marks)
    for option in possible(subject):
        if isinstance(option, Wrapped):
            option.takes_any_name = True
    return NONE
