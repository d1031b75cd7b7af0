"""Truth, comparison and arithmetic."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable, Hashable
from typing import Any

from ddpfix.flow import class_tests, containers, naming, outside
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import ALWAYS, NEVER, ONE_PROCESS, Cond, Sort
from ddpfix.flow.facts import Division
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    Alt,
    AtLeast,
    Choice,
    Const,
    Container,
    External,
    Kind,
    Object,
    Seq,
    TypeOf,
    Unbound,
    Value,
    Weight,
    alts_of,
    computed,
    data,
    is_none,
    possible,
    text_of,
)
from ddpfix.libraries.torch import WORLD_GROUP

_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def ask(run: Run, subject: Object, question: Hashable, about: str = "") -> Cond:
    """The atom that answers a question about an unknown value: the same one each time."""
    answer = subject.answers.get(question)
    if answer is None:
        if subject.is_guess:
            sort = Sort.GUESS
        elif subject.is_launch_like or naming.is_launch_like(about):
            sort = Sort.LAUNCH
        else:
            sort = Sort.OPTION if subject.is_option else Sort.DATA
        answer = subject.answers[question] = run.logic.atom(sort, f"{subject.label} {about}", subject, question is None)
    return answer


def truth(run: Run, value: Value) -> Cond:
    if isinstance(value, Const):
        return ALWAYS if value.value else NEVER
    if isinstance(value, Choice):
        found = run.where(value, lambda option: truth(run, option))
        has_containers = value.weight and any(isinstance(alt.value, Container) for alt in value.alts)
        return run.logic.both(found, containers.may_have_items(run, value)) if has_containers else found
    if isinstance(value, Container):
        is_full = value.closed and any(type(item) is not Choice for item in value.fields.values())
        return ALWAYS if is_full else run.logic.both(containers.may_have_items(run, value), run.logic.atom(Sort.DATA))
    if isinstance(value, Object) and value.kind is Kind.UNKNOWN and not _is_known_model(value):
        return run.logic.without(ask(run, value, "true"), value.answers.get(None, NEVER))
    if isinstance(value, External) and not (name := value.dotted.rpartition(".")[2]).istitle():
        return ask(run, run.environment, value, name)
    return NEVER if isinstance(value, Unbound) else ALWAYS


def _is_known_model(value: Object) -> bool:
    return value.is_model and "true" not in value.answers and None not in value.answers


def noneness(run: Run, value: Value) -> Cond:
    if isinstance(value, Choice):
        return run.where(value, lambda option: noneness(run, option))
    if isinstance(value, Object) and value.kind is Kind.UNKNOWN and not _is_known_model(value):
        if None not in value.answers and "true" in value.answers:
            value.answers[None] = run.logic.without(ask(run, value, None), value.answers["true"])
        return ask(run, value, None)
    if isinstance(value, External) and value.dotted.endswith(WORLD_GROUP):
        return ONE_PROCESS
    return ALWAYS if is_none(value) else NEVER


def compare(run: Run, op: ast.cmpop, left: Value, right: Value) -> Cond:
    negate = run.logic.negate
    if isinstance(op, ast.In | ast.NotIn):
        found = run.where(right, lambda container: _contains(run, container, left))
        return found if isinstance(op, ast.In) else negate(found)
    if isinstance(op, ast.Eq | ast.Is):
        return equal(run, left, right)
    if isinstance(op, ast.NotEq | ast.IsNot):
        return negate(equal(run, left, right))
    if isinstance(op, ast.Lt | ast.GtE):
        left, right = right, left
    found = _pairwise(run, left, right, _greater)
    return found if isinstance(op, ast.Gt | ast.Lt) else negate(found)


def equal(run: Run, left: Value, right: Value) -> Cond:
    return noneness(run, left) if is_none(right) else _pairwise(run, left, right, _equal)


def _pairwise(run: Run, left: Value, right: Value, test: Callable[[Run, Value, Value], Cond]) -> Cond:
    if isinstance(left, Choice) and isinstance(right, Choice) and not (left.weight or right.weight):
        return run.logic.atom(Sort.DATA)
    return run.where(left, lambda a: run.where(right, lambda b: test(run, a, b)))


def _equal(run: Run, left: Value, right: Value) -> Cond:
    if isinstance(left, Const) or (isinstance(right, TypeOf) and not isinstance(left, TypeOf)):
        left, right = right, left
    if left is right or left == right:
        return ALWAYS
    if isinstance(left, TypeOf):
        return class_tests.is_exactly(run, left.instance, right)
    if isinstance(left, External | Class) and isinstance(right, External | Class):
        return class_tests.same_class(run, left, right)
    if not isinstance(right, Const):
        return _unknown_relation(run, left, "==", right)
    if right.value is None:
        return noneness(run, left)
    if isinstance(left, Const):
        return ALWAYS if left.value == right.value else NEVER
    if isinstance(left, AtLeast):
        number = _number(right)
        return NEVER if number is None or number < left.low else _unknown_relation(run, left, "==", right)
    if isinstance(left, Object) and left.kind is Kind.UNKNOWN:
        return _equals_constant(run, left, right.value)
    return run.logic.atom(Sort.DATA)


def _equals_constant(run: Run, subject: Object, constant: Hashable) -> Cond:
    if isinstance(constant, bool):
        return truth(run, subject) if constant else run.logic.negate(truth(run, subject))
    if constant == -1:  # the mark for "off", so that `x == -1` is the opposite of `x >= 0`
        return run.logic.negate(ask(run, subject, (">", -1)))
    key = ("==", constant)
    if key not in subject.answers:
        # A value equals one constant at most.
        earlier = subject.answers.get("equals a constant", NEVER)
        is_last = _open_choices(subject) == [constant]
        subject.answers[key] = run.logic.without(ALWAYS if is_last else ask(run, subject, key, str(constant)), earlier)
        subject.answers["equals a constant"] = run.logic.either(earlier, subject.answers[key])
    return subject.answers[key]


def _open_choices(option: Object) -> list[Hashable]:
    """The values that an option may have, and that it has not been compared with yet."""
    if not (isinstance(option.choices, Seq) and option.choices.closed):
        return []
    values = [vars(choice).get("value", choice) for choice in option.choices.fields.values()]
    return [value for value in values if ("==", value) not in option.answers]


def _number(value: Value) -> float | None:
    if not isinstance(value, Const):
        return None
    if isinstance(value.value, str) and value.value.lstrip("-").isdecimal():
        return int(value.value)
    return value.value if isinstance(value.value, int | float) else None


def _greater(run: Run, left: Value, right: Value) -> Cond:
    a, b = _number(left), _number(right)
    if a is not None and b is not None:
        return ALWAYS if a > b else NEVER
    if isinstance(left, AtLeast) and b is not None and left.low > b:
        return ALWAYS
    if isinstance(right, AtLeast) and a is not None and a <= right.low:
        return NEVER
    if left is outside.SEVERAL and right is outside.ANOTHER_RANK:
        return ALWAYS
    if isinstance(a, int) and isinstance(right, Object):  # so that `n < 2` is the opposite of `n > 1`
        return run.logic.negate(ask(run, right, (">", a - 1)))
    return _unknown_relation(run, left, ">", right)


def _unknown_relation(run: Run, left: Value, relation: str, right: Value) -> Cond:
    other = right.value if isinstance(right, Const) else right
    if isinstance(left, AtLeast) or isinstance(right, AtLeast):
        return ask(run, run.environment, (left, relation, other), "rank")
    if isinstance(left, Object):
        about = right.label if isinstance(right, Object) else right.dotted if isinstance(right, External) else ""
        return ask(run, left, (relation, other), about)
    if isinstance(right, Object):
        return ask(run, right, (relation, "from the right", left.value if isinstance(left, Const) else left))
    return run.logic.atom(Sort.DATA)


def _contains(run: Run, container: Value, item: Value) -> Cond:
    name = text_of(item)
    if isinstance(container, Seq) and container.closed:
        found = NEVER
        for member in container.fields.values():
            found = run.logic.either(found, equal(run, item, member))
        return found
    if isinstance(container, Const) and isinstance(container.value, str) and name is not None:
        return ALWAYS if name in container.value else NEVER
    if not isinstance(container, Object):
        return run.logic.atom(Sort.DATA)
    if container.kind is Kind.ENVIRON and name in outside.LAUNCHER_VARIABLES:
        return outside.has_variable(run, name)
    if isinstance(container, Container) and isinstance(item, Const):
        if item.value in container.fields:
            return is_bound(run, container.fields[item.value])
        if container.closed:
            return NEVER
    about = name or ("rank" if item.weight is Weight.FLAG else "")
    return ask(run, container, ("in", item.value if isinstance(item, Const) else item), about)


def is_bound(run: Run, value: Value) -> Cond:
    return run.where(value, lambda option: NEVER if isinstance(option, Unbound) else ALWAYS)


def is_launch_number(value: Value) -> bool:
    return any(isinstance(option, AtLeast) for option in possible(value))


def calculate(run: Run, node: ast.AST, op: ast.operator, left: Value, right: Value) -> Value:
    if isinstance(op, ast.Div | ast.FloorDiv):
        note_division(run, node, right)
    if isinstance(left, Const) and isinstance(right, Const):
        return _calculate(op, left, right) or data()
    if is_launch_number(left) or is_launch_number(right):
        results = [
            (when, _calculate(op, a.value, b.value))
            for a in alts_of(left)
            for b in alts_of(right)
            if run.can(when := run.logic.both(a.when, b.when))
        ]
        unsure = computed(left, right)
        unsure.is_launch_like = not unsure.marks
        if all(result is None for _, result in results):
            return unsure
        return run.choose(Alt(when, result or unsure) for when, result in results)
    if isinstance(op, ast.Add | ast.Div) and text_of(right):  # a path, known by its file name
        return data(text_of(right) or "", left.marks)
    return computed(left, right)


def _calculate(op: ast.operator, left: Value, right: Value) -> Value | None:
    a, b = (value.value if isinstance(value, Const) else None for value in (left, right))
    if isinstance(a, str) and isinstance(b, str) and isinstance(op, ast.Add) and len(a) + len(b) < 200:
        return Const(a + b)
    if isinstance(a, int) and isinstance(b, int) and type(op) in _ARITHMETIC and max(abs(a), abs(b)) < 2**32:
        return Const(_ARITHMETIC[type(op)](a, b)) if b or isinstance(op, ast.Add | ast.Sub | ast.Mult) else None
    # Ranks are taken to be on one node, so that `rank % gpus` and `node * gpus + gpu` are ranks too.
    if isinstance(op, ast.Mod) and (a == 0 or left is outside.ANOTHER_RANK) and not isinstance(b, int):
        return left
    if isinstance(op, ast.Mod) and left is outside.ANOTHER_RANK and right is outside.SEVERAL:
        return left
    if isinstance(op, ast.Mult) and 0 in (a, b):
        return outside.ZERO
    if isinstance(op, ast.Add | ast.Mult):
        neutral = 0 if isinstance(op, ast.Add) else 1
        if neutral in (a, b) and isinstance(other := right if a == neutral else left, AtLeast):
            return other
        if isinstance(left, AtLeast) and isinstance(right, AtLeast):
            return outside.SEVERAL if left is right is outside.SEVERAL else outside.ANOTHER_RANK
    return None


def note_division(run: Run, node: ast.AST, divisor: Value) -> None:
    if divisor.weight is Weight.FLAG or (isinstance(divisor, Object) and divisor.is_launch_like):
        run.record(Division(run.place(node), divisor))
