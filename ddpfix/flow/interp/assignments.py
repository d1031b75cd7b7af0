"""Storing a value in an assignment's target."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.builtin_objects import Seq
from ddpfix.flow.domain.facts import Access
from ddpfix.flow.domain.objects import Object, computed, unknown
from ddpfix.flow.domain.values import NONE, Value, is_launch_number, text_of
from ddpfix.flow.interp import attributes, containers, expressions, scopes
from ddpfix.flow.interp.state import RootState


def assign(state: RootState, target: ast.expr, value: Value) -> None:
    if isinstance(target, ast.Name):
        scopes.bind(state, target.id, value, target)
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


def _store_item(state: RootState, target: ast.Subscript, value: Value) -> None:
    holder, key = expressions.evaluate(state, target.value), expressions.evaluate(state, target.slice)
    holder = state.use(Access.ITEM, "__getitem__", target, target.value, holder) or holder
    state.hooks.on_store_item(state, target, holder, value)
    if (name := text_of(key)) is not None:
        value = state.passing(value, target, f"stored under {name!r}")
        value = state.hooks.bind(state, name, value, target) or value

    def store(option: Value) -> Value:
        if isinstance(option, Object) and not state.hooks.set_item(state, option, key, value):
            containers.store(state, option, key, value, target)
        return NONE

    state.each(holder, store)


def update(state: RootState, node: ast.AugAssign) -> None:
    """`target += value` and its kin."""
    target, value = node.target, expressions.evaluate(state, node.value)
    if isinstance(target, ast.Attribute):
        holder = expressions.evaluate(state, target.value)
        if state.use(Access.UPDATE, target.attr, target, target.value, holder):
            return
        old = attributes.get(state, holder, target.attr, target)
    else:
        old = expressions.evaluate(state, target)
    if isinstance(old, Seq):
        containers.add_unknown(state, old, containers.items_of(state, value).typical)
        return
    # A counter does not keep its value, as the statement may run many times.
    result = state.hooks.calculate(state, node, node.op, old, value)
    assign(
        state,
        target,
        result
        if result and (is_launch_number(old) or (isinstance(result, Object) and result.gathered))
        else computed(old, value),
    )
