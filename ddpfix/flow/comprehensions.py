"""Comprehensions, unrolled where their items are known."""

from __future__ import annotations

import ast

from ddpfix.flow import assignments, checkpoints, containers, expressions
from ddpfix.flow.conditions import NEVER
from ddpfix.flow.state import Run
from ddpfix.flow.values import Const, Container, Value

Comprehension = ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp


def evaluate(run: Run, node: Comprehension) -> Value:
    if isinstance(node, ast.DictComp) and (weights := checkpoints.with_same_keys(run, node)):
        return weights
    frame = run.frame
    own = {name.id for clause in node.generators for name in ast.walk(clause.target) if isinstance(name, ast.Name)}
    hidden = {name: frame.fields[name] for name in own if name in frame.fields}
    made = containers.dictionary(run, ()) if isinstance(node, ast.DictComp) else containers.sequence(run, (), "list")
    _loop(run, node, node.generators, made, is_certain=True)
    for name in own:
        frame.fields.pop(name, None)
    frame.fields.update(hidden)
    return made


def _loop(run: Run, node: Comprehension, clauses: list[ast.comprehension], made: Container, is_certain: bool) -> None:
    """Run the clauses. While `is_certain`, each pass is known to add one item, in a known place."""
    if not clauses:
        _add_item(run, node, made, is_certain)
        return
    clause, entry, frame = clauses[0], run.path, run.frame
    items = expressions.iterate(run, clause.iter, expressions.evaluate(run, clause.iter))
    exact = items.exact if items.exact is not None and len(items.exact) <= expressions.MOST_UNROLLED else None
    for item in [items.typical] if exact is None else exact:
        nesting, frame.nesting = frame.nesting, 0  # its variables are its own, so they are replaced outright
        assignments.assign(run, clause.target, item)
        frame.nesting = nesting
        for condition in clause.ifs:
            run.path = run.logic.both(run.path, expressions.test(run, condition))
        if run.path != NEVER:
            _loop(run, node, clauses[1:], made, is_certain and exact is not None and run.path == entry)
        run.path = entry


def _add_item(run: Run, node: Comprehension, made: Container, is_certain: bool) -> None:
    key = expressions.evaluate(run, node.key) if isinstance(node, ast.DictComp) else Const(len(made.fields))
    value = expressions.evaluate(run, node.value if isinstance(node, ast.DictComp) else node.elt)
    if is_certain and made.closed and isinstance(key, Const):
        run.replace(made, key.value, value)
    else:
        checkpoints.note_key(run, made, key)
        containers.add_unknown(run, made, value)
