"""Storing a value in an assignment's target."""

from __future__ import annotations

import ast
import re

from ddpfix.flow import attributes, containers, expressions, gradients, naming, operators, outside, scopes, uses
from ddpfix.flow.facts import Access, Effect
from ddpfix.flow.modules import last_name
from ddpfix.flow.naming import Sense
from ddpfix.flow.state import Run
from ddpfix.flow.values import NONE, Const, Container, Kind, Object, Seq, Value, computed, data, text_of


def assign(run: Run, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        scopes.bind(run, target.id, _as_option(run, target.id, value), target)
    elif isinstance(target, ast.Attribute):
        attributes.write(run, target, target.value, expressions.evaluate(run, target.value), target.attr, value)
    elif isinstance(target, ast.Subscript):
        _store_item(run, target, value)
    elif isinstance(target, ast.Tuple | ast.List):
        star = next((index for index, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        parts = containers.unpack(run, value if star is None else data(marks=value.marks), len(target.elts))
        if star and isinstance(value, Seq) and len(value.fields) >= star:
            parts[:star] = list(value.fields.values())[:star]
        for element, part in zip(target.elts, parts, strict=True):
            assign(run, element.value if isinstance(element, ast.Starred) else element, part)


def _as_option(run: Run, name: str, value: Value) -> Value:
    """Take a script's constant for an option if users are meant to edit it, or to override it through `exec`."""
    frame = run.frame
    if frame.function or not isinstance(value, Const) or value.value is None:
        return value
    if value.value is False and naming.sense_of(name) is Sense.DISTRIBUTED:
        is_switch = len(re.findall(rf"(?m)^[^#\n]*\b{name}\b[\w, ]* = ", frame.module.text)) == 1
        return outside.unknown(run, name) if is_switch else value
    is_setting = frame.module.runs_settings and not frame.nesting and not naming.is_launch_like(name)
    return Object(name) if is_setting else value


def _store_item(run: Run, target: ast.Subscript, value: Value) -> None:
    holder, key = expressions.evaluate(run, target.value), expressions.evaluate(run, target.slice)
    use = uses.note(run, Access.ITEM, "__getitem__", target, target.value, holder)
    if inside := gradients.from_inside(run, use):
        holder = inside
    if not isinstance(holder, Container):
        is_of_numbers = not run.grad or isinstance(value, Const) or last_name(target.value) == "data"
        gradients.sink(run, target, Effect.OVERWRITE if is_of_numbers else Effect.CHANGE, holder.marks)
    if isinstance(key, Const) and isinstance(key.value, str):
        value = scopes.christen(run, key.value, run.passing(value, target, f"stored under {key.value!r}"))

    def store(option: Value) -> Value:
        if isinstance(option, Object) and option.kind is Kind.ENVIRON:
            outside.set_variables(run, [text_of(key)])
        elif isinstance(option, Object):
            option.is_edited |= not isinstance(key, Const)
            containers.store(run, option, key, value, target)
        return NONE

    run.each(holder, store)


def update(run: Run, node: ast.AugAssign) -> None:
    """`target += value` and its kin."""
    target, value = node.target, expressions.evaluate(run, node.value)
    if isinstance(node.op, ast.Div | ast.FloorDiv):
        operators.note_division(run, node, value)
    if isinstance(target, ast.Attribute):
        holder = expressions.evaluate(run, target.value)
        use = uses.note(run, Access.UPDATE, target.attr, target, target.value, holder)
        if gradients.from_inside(run, use):
            return
        old = attributes.get(run, holder, target.attr, target)
    else:
        old = expressions.evaluate(run, target)
    if isinstance(old, Seq):
        containers.add_unknown(run, old, containers.items_of(run, value).typical)
    elif operators.is_launch_number(old):
        assign(run, target, operators.calculate(run, node, node.op, old, value))
    else:
        assign(run, target, computed(old, value))
