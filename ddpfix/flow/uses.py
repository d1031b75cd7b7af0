"""Recording what is done to values that may be wrapped or missing."""

from __future__ import annotations

import ast

from ddpfix.flow import spellings, wrapping
from ddpfix.flow.conditions import NEVER
from ddpfix.flow.facts import Access, Use
from ddpfix.flow.state import Run
from ddpfix.flow.values import Choice, Kind, Object, Unbound, Value, Weight, Wrapped, is_missing

WRAPPER_ONLY = frozenset({"module", "no_sync", "join"})
_ALWAYS_NOTED = WRAPPER_ONLY | {"state_dict"}


def bound(run: Run, node: ast.expr, value: Choice) -> Value:
    """Read a variable or a field, which raises where it is unbound."""
    alts = run.feasible(value)
    if len(alts) == 1 and value.weight is not Weight.CARGO and type(alts[0].value) is not Unbound:
        return alts[0].value
    unbound = [alt for alt in alts if type(alt.value) is Unbound]
    if not unbound:
        return run.narrow(value)
    if value.weight:
        run.record(Use(run.place(node), Access.NAME, "", value, node))
        for alt in unbound:
            run.fail(alt.when, "NameError" if isinstance(node, ast.Name) else "AttributeError")
    return run.narrow(run.choose(alt for alt in value.alts if type(alt.value) is not Unbound))


def note(run: Run, access: Access, name: str, node: ast.AST, expression: ast.expr, subject: Value) -> Use | None:
    """Record an operation on `subject`, the value of `expression`, if a rule could care."""
    if type(subject) is not Choice or subject.weight is not Weight.CARGO:
        if (name in WRAPPER_ONLY and isinstance(subject, Object | Choice)) or _has_a_module_of_its_own(subject):
            run.record(Use(run.place(node), access, name, subject, expression))
        return None
    use = Use(run.place(node), access, name, subject, expression)
    failing, is_notable = NEVER, name in _ALWAYS_NOTED or access in (Access.WRITE, Access.CLASS_TEST)
    for alt in subject.alts:
        if type(alt.value) is Wrapped:
            if name and (wrapper := wrapping.lacking(run, alt.value, name)):
                use.blocked.append((alt, wrapper))
                failing = run.logic.either(failing, alt.when)
            is_notable |= name in alt.value.fields
        elif is_missing(alt.value) and run.can(alt.when) and access not in (Access.PROBE, Access.CLASS_TEST):
            is_notable = True
            failing = run.logic.either(failing, alt.when)
        elif name in WRAPPER_ONLY and isinstance(alt.value, Object):
            failing = run.logic.either(failing, run.logic.both(alt.when, wrapping.lacks(run, alt.value, name)))
    if not (is_notable or use.blocked):
        return None
    if access not in (Access.PROBE, Access.CLASS_TEST, Access.WRITE):
        run.fail(failing, "AttributeError")
    if any(isinstance(alt.value, Wrapped) and alt.value.prepared_by.startswith("accelerate") for alt in subject.alts):
        use.accelerator = spellings.of_accelerator(run)
    run.record(use)
    return use


def _has_a_module_of_its_own(subject: Value) -> bool:
    """A fix at this place must leave such an object as it is."""
    return type(subject) is Object and (subject.kind is Kind.LEFT_ALONE or "module" in subject.fields)
