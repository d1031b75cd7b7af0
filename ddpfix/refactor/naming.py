"""One variable for the inner model, where a function would otherwise unwrap it on line after line."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import takewhile
from typing import NamedTuple

from codemods.edits import HOLE, Insert, Span
from ddpfix.findings import FileEdit
from ddpfix.flow.index.modules import Module
from ddpfix.flow.index.syntax import DEFS, holds, parameters_of, span_of, statements, targets
from ddpfix.refactor import editing

_FEWEST_USES = 5
_BRANCHES = (ast.If, ast.IfExp, ast.BoolOp, ast.Match, ast.Try, ast.While)


class Variable(NamedTuple):
    name: str
    scope: ast.AST
    definition: list[FileEdit]
    uses: list[Span]


def variables(module: Module, subject: str, template: str, uses: Collection[Span]) -> Iterator[Variable]:
    """Each stands for `template` around the mentions of `subject` at some of these places."""
    by_scope: dict[ast.AST, list[ast.AST]] = defaultdict(list)
    for node in module.find(subject) if len(uses) >= _FEWEST_USES and subject.isidentifier() else ():
        if isinstance(node, ast.Name) and span_of(node) in uses:
            by_scope[module.scope_of(node)].append(node)
    code = template.replace(HOLE, subject)
    for scope, nodes in by_scope.items():
        first = min(nodes, key=span_of)
        if isinstance(scope, DEFS) and len(nodes) >= _FEWEST_USES and _is_unconditional(module, scope, first):
            line = _own_statement(module, scope, first)
            inputs = editing.names_in(ast.parse(code))
            if _is_bound(scope, subject, line) and all(_is_settled(module, scope, one, line) for one in inputs):
                name = editing.free_name([module], f"bare_{subject}")
                definition = editing.edits_in(module, Insert(span_of(line), f"{name} = {code}"))
                yield Variable(name, scope, definition, list(map(span_of, nodes)))


def _is_unconditional(module: Module, scope: ast.AST, node: ast.AST) -> bool:
    """Outside the branch that uses them, the model or what unwraps it may be None."""
    above = takewhile(lambda one: one is not scope, module.ancestors(node))
    return not any(isinstance(one, _BRANCHES) for one in above)


def _own_statement(module: Module, scope: ast.AST, node: ast.AST) -> ast.stmt:
    """The statement of the function's own body that holds a node."""
    return module.statement_of(next(above for above in module.ancestors(node) if module.parent(above) is scope))


def _is_bound(scope: ast.FunctionDef | ast.AsyncFunctionDef, name: str, line: ast.stmt) -> bool:
    """Whether it is a required parameter, or assigned on every path to the line."""
    if any(one.arg == name and default is None for one, default in parameters_of(scope.args)):
        return True
    earlier = scope.body[: scope.body.index(line)]
    assigned = (target for one in earlier if isinstance(one, ast.Assign) for target in targets(one))
    return any(isinstance(target, ast.Name) and target.id == name for target in assigned)


def _is_settled(module: Module, scope: ast.FunctionDef | ast.AsyncFunctionDef, name: str, line: ast.stmt) -> bool:
    """Whether only the function itself binds a name, and only above the line."""
    if any(isinstance(one, ast.Global) and name in one.names for one in statements(scope.body)):
        return False
    earlier = scope.body[: scope.body.index(line)]
    mentions = (node for node in module.find(name, scope) if isinstance(node, ast.Name | ast.alias | ast.stmt))
    bindings = (node for node in mentions if not (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)))
    return all(module.scope_of(node) is scope and any(holds(one, node) for one in earlier) for node in bindings)
