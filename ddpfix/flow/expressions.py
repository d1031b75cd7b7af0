"""Evaluating expressions."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any

from ddpfix.flow import (
    assignments,
    attributes,
    calls,
    checkpoints,
    comprehensions,
    containers,
    contexts,
    gradients,
    loaders,
    methods,
    operators,
    outside,
    scopes,
    uses,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.conditions import ALWAYS, NEVER, Cond
from ddpfix.flow.facts import Access
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    Alt,
    Choice,
    Const,
    Dict,
    Function,
    Seq,
    Unbound,
    Value,
    data,
    possible,
)

_LONGEST_LITERAL = 48
MOST_UNROLLED = 8


def evaluate(run: Run, node: ast.expr) -> Value:
    if type(node) is ast.Name:
        return scopes.read(run, node)
    evaluator = _EVALUATORS.get(type(node))
    return evaluator(run, node) if evaluator else data()


def test(run: Run, node: ast.expr) -> Cond:
    """Where an expression is true, on the current path."""
    return run.simplify(_test(run, node))


def _test(run: Run, node: ast.expr) -> Cond:
    logic = run.logic
    if isinstance(node, ast.Compare):
        return _compare(run, node)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return logic.negate(test(run, node.operand))
    if not isinstance(node, ast.BoolOp):
        return operators.truth(run, evaluate(run, node))
    outer, is_and, undecided = run.path, isinstance(node.op, ast.And), ALWAYS
    for operand in node.values:
        holds = test(run, operand)
        undecided = logic.both(undecided, holds) if is_and else logic.without(undecided, holds)
        run.path = logic.both(outer, undecided)
        if run.path == NEVER:
            break
    run.path = outer
    return undecided if is_and else logic.negate(undecided)


def _compare(run: Run, node: ast.Compare) -> Cond:
    holds, left = ALWAYS, evaluate(run, node.left)
    for op, operand in zip(node.ops, node.comparators, strict=True):
        right = evaluate(run, operand)
        if left.marks and right.marks and isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            gradients.note_match(run, node, left, right)
            if isinstance(op, ast.Eq | ast.NotEq):  # `part in name` holds with the prefix too
                gradients.note_match(run, node, right, left)
        holds, left = run.logic.both(holds, operators.compare(run, op, left, right)), right
    return holds


def _under(run: Run, when: Cond, node: ast.expr) -> list[Alt]:
    outer = run.path
    run.path = run.logic.both(outer, when)
    found = [Alt(when, evaluate(run, node))] if run.path != NEVER else []
    run.path = outer
    return found


def _conditional(run: Run, node: ast.IfExp) -> Value:
    holds = test(run, node.test)
    return run.choose([*_under(run, holds, node.body), *_under(run, run.logic.negate(holds), node.orelse)])


def _boolean(run: Run, node: ast.BoolOp) -> Value:
    logic, alts, undecided = run.logic, [], ALWAYS
    for operand in node.values:
        for alt in _under(run, undecided, operand):
            decides = ALWAYS if operand is node.values[-1] else run.simplify(operators.truth(run, alt.value))
            if operand is not node.values[-1] and isinstance(node.op, ast.And):
                decides = logic.negate(decides)
            alts.append(Alt(logic.both(undecided, decides), alt.value))
            undecided = logic.without(undecided, decides)
    return run.choose(alts)


def _constant(run: Run, node: ast.Constant) -> Value:
    return run.none(node) if node.value is None else Const(node.value)


def _unary(run: Run, node: ast.UnaryOp) -> Value:
    if isinstance(node.op, ast.Not):
        return run.flag(test(run, node))
    operand = evaluate(run, node.operand)
    if isinstance(node.op, ast.USub) and isinstance(operand, Const) and isinstance(operand.value, int | float):
        return Const(-operand.value)
    return data(marks=operand.marks)


def _binary(run: Run, node: ast.BinOp) -> Value:
    left, right = evaluate(run, node.left), evaluate(run, node.right)
    if (
        isinstance(node.op, ast.Add)
        and isinstance(left, Seq)
        and isinstance(right, Seq)
        and left.closed
        and right.closed
    ):
        return containers.sequence(run, [*left.fields.values(), *right.fields.values()], left.label)
    return operators.calculate(run, node, node.op, left, right)


def _attribute(run: Run, node: ast.Attribute) -> Value:
    return attributes.read(run, node, node.value, evaluate(run, node.value), node.attr)


def _subscript(run: Run, node: ast.Subscript) -> Value:
    holder, key = outside.as_group(run, node.value, evaluate(run, node.value)), evaluate(run, node.slice)
    use = uses.note(run, Access.ITEM, "__getitem__", node, node.value, holder)
    if inside := gradients.from_inside(run, use):
        return inside
    if key.marks:
        gradients.note_match(run, node, key, holder)
    if isinstance(node.slice, ast.Slice):
        return checkpoints.bare_key(run, node) or (
            containers.open_sequence(run, containers.items_of(run, holder).typical)
            if holder.weight
            else data(marks=holder.marks)
        )
    return run.each(holder, lambda option: containers.item(run, option, key))


def _call(run: Run, node: ast.Call) -> Value:
    if isinstance(node.func, ast.Attribute):
        if node.func.attr in ("replace", "removeprefix") and (key := checkpoints.bare_key(run, node)):
            return key
        discarded, receiver = run.discarded, evaluate(run, node.func.value)
        arguments, run.discarded = _arguments(run, node), discarded
        return methods.call(run, node.func, receiver, arguments)
    callee = evaluate(run, node.func)
    uses.note(run, Access.CALL, "", node, node.func, callee)
    return calls.call(run, callee, _arguments(run, node))


def _arguments(run: Run, node: ast.Call) -> Arguments:
    made, written = Arguments(node), []
    for argument in node.args:
        if isinstance(argument, ast.Starred):
            items = iterate(run, argument.value, evaluate(run, argument.value))
            if not made.is_open:
                made.positional += items.exact or []
            if items.exact is None:
                made.is_open, made.spilt = True, made.spilt | items.typical.marks
            continue
        written.append((argument, value := evaluate(run, argument)))
        if made.is_open:
            made.spilt |= value.marks
        else:
            made.positional.append(value)
    for keyword in node.keywords:
        value = evaluate(run, keyword.value)
        if keyword.arg:
            made.keywords[keyword.arg] = value
            written.append((keyword.value, value))
        else:
            _spread_keywords(run, made, value, keyword.value)
    made.written = tuple(written)
    return made


def _spread_keywords(run: Run, arguments: Arguments, mapping: Value, node: ast.expr) -> None:
    mapping = run.narrow(mapping)
    if any(loaders.is_kind(option, *loaders.SAMPLERS) for option in possible(mapping)):
        attributes.get(run, mapping, "keys", node)
    if not (isinstance(mapping, Dict) and mapping.closed):
        arguments.is_open, arguments.spilt = True, arguments.spilt | mapping.marks
    if isinstance(mapping, Dict):
        for key, value in mapping.fields.items():
            if isinstance(value, Choice) and any(isinstance(option, Unbound) for option in possible(value)):
                # Where the key is absent the default holds, which for these keys of a loader is None.
                absent = Const(None) if key in ("sampler", "shuffle") else data()
                value = run.choose(Alt(a.when, absent) if isinstance(a.value, Unbound) else a for a in value.alts)
            arguments.keywords[str(key)] = value


def iterate(run: Run, expression: ast.expr, iterable: Value) -> containers.Items:
    """Take the items of `iterable`, the value of `expression`."""
    use = uses.note(run, Access.LOOP, "__iter__", expression, expression, iterable)
    if inside := gradients.from_inside(run, use):
        return containers.Items(None, inside)
    return containers.items_of(run, iterable)


def _sequence(run: Run, node: ast.List | ast.Tuple | ast.Set) -> Value:
    if len(node.elts) > _LONGEST_LITERAL and isinstance(node.elts[0], ast.Constant | ast.Tuple):
        return data()
    made = containers.sequence(run, (), "list" if isinstance(node, ast.List) else "tuple")
    for element in node.elts:
        value = evaluate(run, element.value if isinstance(element, ast.Starred) else element)
        items = (
            iterate(run, element.value, value) if isinstance(element, ast.Starred) else containers.Items([value], value)
        )
        if items.exact is None or not made.closed:
            containers.add_unknown(run, made, items.typical)
            continue
        for item in items.exact:
            made.fields[len(made.fields)] = item
            if item.weight or item.marks:
                run.absorb(made, item)
    return made


def _dictionary(run: Run, node: ast.Dict) -> Value:
    if len(node.keys) > _LONGEST_LITERAL and not run.frame.function:
        return data()
    made = containers.dictionary(run, ())
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            containers.merge(run, made, evaluate(run, value), node)
            continue
        name, item = evaluate(run, key), evaluate(run, value)
        if isinstance(name, Const):
            run.replace(made, name.value, item)
        else:
            containers.add_unknown(run, made, item)
    return made


def _formatted(run: Run, node: ast.JoinedStr) -> Value:
    parts = [evaluate(run, part.value if isinstance(part, ast.FormattedValue) else part) for part in node.values]
    texts = [str(part.value) if isinstance(part, Const) else "*" for part in parts]
    specs = [evaluate(run, spec) for part in node.values if (spec := vars(part).get("format_spec"))]
    return Const("".join(texts)) if not specs and "*" not in texts else data("".join(texts)[-60:])


def _named(run: Run, node: ast.NamedExpr) -> Value:
    value = evaluate(run, node.value)
    run.frame.nesting += 1
    assignments.assign(run, node.target, value)
    run.frame.nesting -= 1
    return value


def _yield(run: Run, node: ast.Yield | ast.YieldFrom) -> Value:
    value = evaluate(run, node.value) if node.value else data()
    if isinstance(node, ast.YieldFrom):
        loaders.note_loop(run, node, value)
        value = iterate(run, node.value, value).typical
    run.frame.yields.append(value)
    contexts.at_yield(run, value)
    return data()


def _slice(run: Run, node: ast.Slice) -> Value:
    for part in filter(None, (node.lower, node.upper, node.step)):
        evaluate(run, part)
    return data()


_EVALUATORS: dict[type[ast.expr], Callable[[Run, Any], Value]] = {
    ast.Attribute: _attribute,
    ast.Await: lambda run, node: evaluate(run, node.value),
    ast.BinOp: _binary,
    ast.BoolOp: _boolean,
    ast.Call: _call,
    ast.Compare: lambda run, node: run.flag(_compare(run, node)),
    ast.Constant: _constant,
    ast.Dict: _dictionary,
    ast.DictComp: lambda run, node: comprehensions.evaluate(run, node),
    ast.GeneratorExp: lambda run, node: comprehensions.evaluate(run, node),
    ast.IfExp: _conditional,
    ast.JoinedStr: _formatted,
    ast.Lambda: lambda run, node: Function(node, run.frame),
    ast.List: _sequence,
    ast.ListComp: lambda run, node: comprehensions.evaluate(run, node),
    ast.NamedExpr: _named,
    ast.Set: _sequence,
    ast.SetComp: lambda run, node: comprehensions.evaluate(run, node),
    ast.Slice: _slice,
    ast.Starred: lambda run, node: evaluate(run, node.value),
    ast.Subscript: _subscript,
    ast.Tuple: _sequence,
    ast.UnaryOp: _unary,
    ast.Yield: _yield,
    ast.YieldFrom: _yield,
}
