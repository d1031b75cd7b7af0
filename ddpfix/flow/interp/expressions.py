"""Evaluating expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.builtin_objects import Dict, Seq
from ddpfix.flow.domain.facts import Access
from ddpfix.flow.domain.objects import Function, Kind, Object, concatenation, template_of, unknown
from ddpfix.flow.domain.values import Case, Const, Guarded, Slice, Unbound, Value, possible
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import (
    assignments,
    attributes,
    calls,
    comprehensions,
    containers,
    contexts,
    methods,
    operators,
    scopes,
)
from ddpfix.flow.interp.state import RootState

_LONGEST_LITERAL = 48


def evaluate(state: RootState, node: ast.expr) -> Value:
    if type(node) is ast.Name:
        return scopes.read(state, node)
    evaluator = _EVALUATORS.get(type(node))
    return evaluator(state, node) if evaluator else unknown()


def test(state: RootState, node: ast.expr) -> Cond:
    """Where an expression is true, on the current path."""
    return state.simplify(_test(state, node))


def _test(state: RootState, node: ast.expr) -> Cond:
    logic = state.logic
    if isinstance(node, ast.Compare):
        return _compare(state, node)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return logic.negate(test(state, node.operand))
    if not isinstance(node, ast.BoolOp):
        return operators.truth(state, evaluate(state, node))
    outer, is_and, undecided = state.path, isinstance(node.op, ast.And), ALWAYS
    for operand in node.values:
        holds = test(state, operand)
        undecided = logic.both(undecided, holds) if is_and else logic.without(undecided, holds)
        state.path = logic.both(outer, undecided)
        if state.path == NEVER:
            break
    state.path = outer
    return undecided if is_and else logic.negate(undecided)


def _compare(state: RootState, node: ast.Compare) -> Cond:
    holds, left = ALWAYS, evaluate(state, node.left)
    for op, operand in zip(node.ops, node.comparators, strict=True):
        right = evaluate(state, operand)
        state.hooks.on_compare(state, node, op, left, right)
        holds, left = state.logic.both(holds, operators.compare(state, op, left, right)), right
    return holds


def _under(state: RootState, when: Cond, node: ast.expr) -> list[Case]:
    outer = state.path
    state.path = state.logic.both(outer, when)
    found = [Case(when, evaluate(state, node))] if state.path != NEVER else []
    state.path = outer
    return found


def _conditional(state: RootState, node: ast.IfExp) -> Value:
    holds = test(state, node.test)
    return state.choose([*_under(state, holds, node.body), *_under(state, state.logic.negate(holds), node.orelse)])


def _boolean(state: RootState, node: ast.BoolOp) -> Value:
    logic, cases, undecided = state.logic, [], ALWAYS
    for operand in node.values:
        for case in _under(state, undecided, operand):
            decides = ALWAYS if operand is node.values[-1] else state.simplify(operators.truth(state, case.value))
            if operand is not node.values[-1] and isinstance(node.op, ast.And):
                decides = logic.negate(decides)
            cases.append(Case(logic.both(undecided, decides), case.value))
            undecided = logic.without(undecided, decides)
    return state.choose(cases)


def _constant(state: RootState, node: ast.Constant) -> Value:
    return state.none(node) if node.value is None else Const(node.value)


def _unary(state: RootState, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return state.flag(test(state, node))
    operand = evaluate(state, node.operand)
    if isinstance(node.op, ast.USub) and isinstance(operand, Const) and isinstance(operand.value, int | float):
        return Const(-operand.value)
    return unknown(taints=operand.taints)


def _binary(state: RootState, node: ast.BinOp) -> Value:
    left, right = evaluate(state, node.left), evaluate(state, node.right)
    for operand, value in ((node.left, left), (node.right, right)):
        if type(value) is Guarded and not isinstance(node.op, ast.Mod | ast.BitOr):  # those two take None
            state.hooks.use(state, Access.OPERAND, "", operand, operand, value, None)
    if (
        isinstance(node.op, ast.Add)
        and isinstance(left, Seq)
        and isinstance(right, Seq)
        and left.closed
        and right.closed
    ):
        return containers.sequence(state, [*left.fields.values(), *right.fields.values()], left.type_name)
    return operators.calculate(state, node, node.op, left, right)


def _attribute(state: RootState, node: ast.Attribute) -> Value:
    return attributes.read(state, node, node.value, evaluate(state, node.value), node.attr)


def _subscript(state: RootState, node: ast.Subscript) -> Value:
    holder = evaluate(state, node.value)
    holder, key = state.hooks.look_into(state, node.value, holder) or holder, evaluate(state, node.slice)
    found = state.use(Access.ITEM, "__getitem__", node, node.value, holder)
    if found := found or state.hooks.subscript(state, node, holder, key):
        return found
    if isinstance(key, Slice):
        if holder.relevance:
            return containers.open_sequence(state, containers.items_of(state, holder).typical)
        return unknown("", holder.taints, (holder, *filter(None, [key.lower, key.upper])))
    return state.each(holder, lambda option: containers.item(state, option, key))


def _call(state: RootState, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute):
        discarded, receiver = state.discarded, evaluate(state, node.func.value)
        arguments, state.discarded = _arguments(state, node), discarded
        return methods.call(state, node.func, receiver, arguments)
    callee = evaluate(state, node.func)
    state.hooks.use(state, Access.CALL, "", node, node.func, callee, None)
    return calls.call(state, callee, _arguments(state, node))


def _arguments(state: RootState, node: ast.Call) -> Arguments:
    made, written = Arguments(node), []
    for argument in node.args:
        if isinstance(argument, ast.Starred):
            items = iterate(state, argument.value, evaluate(state, argument.value))
            if not made.is_open:
                made.positional += items.exact or []
            if items.exact is None:
                made.is_open, made.star_taints = True, made.star_taints | items.typical.taints
            continue
        written.append((argument, value := evaluate(state, argument)))
        if made.is_open:
            made.star_taints |= value.taints
        else:
            made.positional.append(value)
    for keyword in node.keywords:
        value = evaluate(state, keyword.value)
        if keyword.arg:
            made.keywords[keyword.arg] = value
            written.append((keyword.value, value))
        else:
            _spread_keywords(state, made, value, keyword.value)
    made.written = tuple(written)
    return made


def _spread_keywords(state: RootState, arguments: Arguments, mapping: Value, node: ast.expr) -> None:
    mapping = state.narrow(mapping)
    if any(type(option) is Object and option.kind is not Kind.UNKNOWN for option in possible(mapping)):
        attributes.get(state, mapping, "keys", node)
    if not (isinstance(mapping, Dict) and mapping.closed):
        arguments.is_open, arguments.star_taints = True, arguments.star_taints | mapping.taints
    if isinstance(mapping, Dict):
        for key, value in mapping.fields.items():
            if isinstance(value, Guarded) and any(isinstance(option, Unbound) for option in possible(value)):
                # Where the key is absent the default holds.
                absent = state.hooks.default_argument(state, str(key)) or unknown()
                value = state.choose(Case(a.when, absent) if isinstance(a.value, Unbound) else a for a in value.cases)
            arguments.keywords[str(key)] = value


def iterate(state: RootState, expression: ast.expr, iterable: Value) -> containers.Items:
    """Take the items of `iterable`, the value of `expression`."""
    if inside := state.use(Access.LOOP, "__iter__", expression, expression, iterable):
        return containers.Items(None, inside)
    return containers.items_of(state, iterable)


def _sequence(state: RootState, node: ast.List | ast.Tuple | ast.Set) -> Value:
    if len(node.elts) > _LONGEST_LITERAL and isinstance(node.elts[0], ast.Constant | ast.Tuple):
        return unknown()
    made = containers.sequence(state, (), "list" if isinstance(node, ast.List) else "tuple")
    for element in node.elts:
        value = evaluate(state, element.value if isinstance(element, ast.Starred) else element)
        items = (
            iterate(state, element.value, value)
            if isinstance(element, ast.Starred)
            else containers.Items([value], value)
        )
        if items.exact is None or not made.closed:
            containers.add_unknown(state, made, items.typical)
            continue
        for item in items.exact:
            made.fields[len(made.fields)] = item
            if item.relevance or item.taints:
                state.absorb(made, item)
    return made


def _dictionary(state: RootState, node: ast.Dict) -> Value:
    if len(node.keys) > _LONGEST_LITERAL and not state.frame.function:
        return unknown()
    made = containers.dictionary(state, ())
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.merge(state, made, evaluate(state, value), node)
            continue
        name, item = evaluate(state, key), evaluate(state, value)
        if isinstance(name, Const):
            state.replace(made, name.value, item)
        else:
            containers.add_unknown(state, made, item)
    return made


def _formatted(state: RootState, node: ast.JoinedStr) -> Value:
    parts = [evaluate(state, part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values]
    formats = [part.format_spec for part in node.values if isinstance(part, ast.FormattedValue)]
    specs = [evaluate(state, spec) for spec in formats if spec]
    is_known = not specs and all(isinstance(part, Const) for part in parts)
    return Const("".join(map(template_of, parts))) if is_known else concatenation(*parts)


def _named(state: RootState, node: ast.NamedExpr) -> Value:
    value = evaluate(state, node.value)
    state.frame.nesting += 1
    assignments.assign(state, node.target, value)
    state.frame.nesting -= 1
    return value


def _yield(state: RootState, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(state, node.value) if node.value else unknown()
    if isinstance(node, ast.YieldFrom):
        state.hooks.on_loop(state, node, value)
        value = iterate(state, node.value, value).typical
    state.frame.yields.append(value)
    contexts.at_yield(state, value)
    return unknown()


def _slice(state: RootState, node: ast.Slice) -> Value:
    lower, upper, _ = (evaluate(state, part) if part else None for part in (node.lower, node.upper, node.step))
    return Slice(lower, upper)


_EVALUATORS: dict[type[ast.expr], Callable[[RootState, Any], Value]] = {
    ast.Attribute: _attribute,
    ast.Await: lambda state, node: evaluate(state, node.value),
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Call: _call,
    ast.Compare: lambda state, node: state.flag(_compare(state, node)),
    ast.Constant: _constant,
    ast.Dict: _dictionary,
    ast.DictComp: lambda state, node: comprehensions.evaluate(state, node),
    ast.GeneratorExp: lambda state, node: comprehensions.evaluate(state, node),
    ast.IfExp: _conditional,
    ast.JoinedStr: _formatted,
    ast.Lambda: lambda state, node: Function(node, state.frame),
    ast.List: _sequence,
    ast.ListComp: lambda state, node: comprehensions.evaluate(state, node),
    ast.NamedExpr: _named,
    ast.Set: _sequence,
    ast.SetComp: lambda state, node: comprehensions.evaluate(state, node),
    ast.Slice: _slice,
    ast.Starred: lambda state, node: evaluate(state, node.value),
    ast.Subscript: _subscript,
    ast.Tuple: _sequence,
    ast.UnaryOp: _unary,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
