"""Comprehensions, unrolled where their items are known."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.builtin_objects import Container
from ddpfix.flow.domain.values import Const, Value
from ddpfix.flow.domain.worlds import NEVER
from ddpfix.flow.interp import assignments, containers, expressions
from ddpfix.flow.interp.state import RootState

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(state: RootState, node: Comprehension) -> Value:
    frame = state.frame
    own = {name.id for clause in node.generators for name in ast.walk(clause.target) if isinstance(name, ast.Name)}
    hidden = {name: frame.fields[name] for name in own if name in frame.fields}
    made = (
        containers.dictionary(state, ()) if isinstance(node, ast.DictComp) else containers.sequence(state, (), "list")
    )
    _loop(state, node, node.generators, made, is_certain=True)
    for name in own:
        frame.fields.pop(name, None)
    frame.fields.update(hidden)
    return made.keys_from or made


def _loop(
    state: RootState, node: Comprehension, clauses: list[ast.comprehension], made: Container, is_certain: bool
) -> None:
    """Run the clauses. While `is_certain`, each pass is known to add one item, in a known place."""
    if not clauses:
        _add_item(state, node, made, is_certain)
        return
    clause, entry, frame = clauses[0], state.path, state.frame
    items = expressions.iterate(state, clause.iter, expressions.evaluate(state, clause.iter))
    exact = items.exact if items.exact is not None and len(items.exact) <= state.limits.unrolled else None
    for item in [items.typical] if exact is None else exact:
        nesting, frame.nesting = frame.nesting, 0  # its variables are its own, so they are replaced outright
        assignments.assign(state, clause.target, item)
        frame.nesting = nesting
        for condition in clause.ifs:
            state.path = state.logic.both(state.path, expressions.test(state, condition))
        if state.path != NEVER:
            _loop(state, node, clauses[1:], made, is_certain and exact is not None and state.path == entry)
        state.path = entry


def _add_item(state: RootState, node: Comprehension, made: Container, is_certain: bool) -> None:
    key = expressions.evaluate(state, node.key) if isinstance(node, ast.DictComp) else Const(len(made.fields))
    value = expressions.evaluate(state, node.value if isinstance(node, ast.DictComp) else node.elt)
    if is_certain and made.closed and isinstance(key, Const):
        state.replace(made, key.value, value)
    else:
        state.hooks.on_unknown_key(state, made, key)
        containers.add_unknown(state, made, value)
