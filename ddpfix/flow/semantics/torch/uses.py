"""Recording what is done to values that may be wrapped or missing."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.values import Guarded, Kind, Object, Relevance, Unbound, Value, Wrapped, is_missing
from ddpfix.flow.domain.worlds import NEVER
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import spellings
from ddpfix.flow.semantics.torch import wrapping

WRAPPER_ONLY = frozenset({"module", "no_sync", "join"})
_ALWAYS_NOTED = WRAPPER_ONLY | {"state_dict"}


def bound(state: RootState, node: ast.expr, value: Guarded) -> Value:
    """Read a variable or a field, which raises where it is unbound."""
    cases = state.feasible(value)
    if len(cases) == 1 and value.relevance is not Relevance.TRACKED and type(cases[0].value) is not Unbound:
        return cases[0].value
    unbound = [case for case in cases if type(case.value) is Unbound]
    if not unbound:
        return state.narrow(value)
    if value.relevance:
        state.record(Use(state.point(node), Access.NAME, "", value, node))
        for case in unbound:
            state.fail(case.when, "NameError" if isinstance(node, ast.Name) else "AttributeError")
    return state.narrow(state.choose(case for case in value.cases if type(case.value) is not Unbound))


def note(
    state: RootState, access: Access, name: str, node: ast.AST, expression: ast.expr, subject: Value
) -> Use | None:
    """Record an operation on `subject`, the value of `expression`, if a rule could care."""
    if type(subject) is not Guarded or subject.relevance is not Relevance.TRACKED:
        if (name in WRAPPER_ONLY and isinstance(subject, Object | Guarded)) or _has_a_module_of_its_own(subject):
            state.record(Use(state.point(node), access, name, subject, expression))
        return None
    use = Use(state.point(node), access, name, subject, expression)
    failing, is_notable = NEVER, name in _ALWAYS_NOTED or access in (Access.WRITE, Access.CLASS_TEST)
    for case in subject.cases:
        if type(case.value) is Wrapped:
            if name and (wrapper := wrapping.blocking_wrapper(state, case.value, name)):
                use.blocked.append((case, wrapper))
                failing = state.logic.either(failing, case.when)
            is_notable |= name in case.value.fields
        elif is_missing(case.value) and state.can(case.when) and access not in (Access.PROBE, Access.CLASS_TEST):
            is_notable = True
            failing = state.logic.either(failing, case.when)
        elif name in WRAPPER_ONLY and isinstance(case.value, Object):
            failing = state.logic.either(
                failing, state.logic.both(case.when, wrapping.missing_on_model(state, case.value, name))
            )
    if not (is_notable or use.blocked):
        return None
    if access not in (Access.PROBE, Access.CLASS_TEST, Access.WRITE):
        state.fail(failing, "AttributeError")
    if any(
        isinstance(case.value, Wrapped) and case.value.prepared_by.startswith("accelerate") for case in subject.cases
    ):
        use.accelerator = spellings.of_accelerator(state)
    state.record(use)
    return use


def _has_a_module_of_its_own(subject: Value) -> bool:
    """A fix at this place must leave such an object as it is."""
    return type(subject) is Object and (subject.kind is Kind.OPAQUE_WRAPPER or "module" in subject.fields)
