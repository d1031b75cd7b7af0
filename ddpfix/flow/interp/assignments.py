"""Storing a value in an assignment's target."""

from __future__ import annotations

import ast
import re

from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Access, Effect
from ddpfix.flow.domain.values import NONE, Const, Container, Kind, Object, Seq, Value, computed, text_of, unknown
from ddpfix.flow.guesses import NameHint
from ddpfix.flow.index.syntax import last_name
from ddpfix.flow.interp import attributes, containers, expressions, operators, scopes
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import autograd, launch, uses


def assign(state: RootState, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        scopes.bind(state, target.id, _as_option(state, target.id, value), target)
    elif isinstance(target, ast.Attribute):
        attributes.write(state, target, target.value, expressions.evaluate(state, target.value), target.attr, value)
    elif isinstance(target, ast.Subscript):
        _store_item(state, target, value)
    elif isinstance(target, ast.Tuple | ast.List):
        star = next((index for index, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        parts = containers.unpack(state, value if star is None else unknown(taints=value.taints), len(target.elts))
        if star and isinstance(value, Seq) and len(value.fields) >= star:
            parts[:star] = list(value.fields.values())[:star]
        for element, part in zip(target.elts, parts, strict=True):
            assign(state, element.value if isinstance(element, ast.Starred) else element, part)


def _as_option(state: RootState, name: str, value: Value) -> Value:
    """Take a script's constant for an option if users are meant to edit it, or to override it through `exec`."""
    frame = state.frame
    if frame.function or not isinstance(value, Const) or value.value is None:
        return value
    if value.value is False and guesses.hint_of(name) is NameHint.DISTRIBUTED:
        is_switch = len(re.findall(rf"(?m)^[^#\n]*\b{name}\b[\w, ]* = ", frame.module.text)) == 1
        return launch.named(state, name) if is_switch else value
    is_setting = "\nexec(" in frame.module.text and not frame.nesting and not guesses.is_launch_like(name)
    return Object(name) if is_setting else value


def _store_item(state: RootState, target: ast.Subscript, value: Value) -> None:
    holder, key = expressions.evaluate(state, target.value), expressions.evaluate(state, target.slice)
    use = uses.note(state, Access.ITEM, "__getitem__", target, target.value, holder)
    if inside := autograd.from_inside(state, use):
        holder = inside
    if not isinstance(holder, Container):
        is_of_numbers = not state.grad or isinstance(value, Const) or last_name(target.value) == "data"
        autograd.sink(state, target, Effect.OVERWRITE if is_of_numbers else Effect.CHANGE, holder.taints)
    if isinstance(key, Const) and isinstance(key.value, str):
        value = scopes.refine_by_name(state, key.value, state.passing(value, target, f"stored under {key.value!r}"))

    def store(option: Value) -> Value:
        if isinstance(option, Object) and option.kind is Kind.ENVIRON:
            launch.set_variables(state, [text_of(key)])
        elif isinstance(option, Object):
            option.is_edited |= not isinstance(key, Const)
            containers.store(state, option, key, value, target)
        return NONE

    state.each(holder, store)


def update(state: RootState, node: ast.AugAssign) -> None:
    """`target += value` and its kin."""
    target, value = node.target, expressions.evaluate(state, node.value)
    if isinstance(node.op, ast.Div | ast.FloorDiv):
        operators.note_division(state, node, value)
    if isinstance(target, ast.Attribute):
        holder = expressions.evaluate(state, target.value)
        use = uses.note(state, Access.UPDATE, target.attr, target, target.value, holder)
        if autograd.from_inside(state, use):
            return
        old = attributes.get(state, holder, target.attr, target)
    else:
        old = expressions.evaluate(state, target)
    if isinstance(old, Seq):
        containers.add_unknown(state, old, containers.items_of(state, value).typical)
    elif operators.is_launch_number(old):
        assign(state, target, operators.calculate(state, node, node.op, old, value))
    else:
        assign(state, target, computed(old, value))
