"""Whether a statement can be skipped on some ranks without taking other work with it."""

from __future__ import annotations

import ast
from collections.abc import Collection

from ddpfix.flow.domain.facts import Effect, Fact, Forward, GroupCall, ProgramPoint, Sink
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import Function
from ddpfix.flow.index.syntax import DEFS, holds, last_name
from ddpfix.flow.interp import scopes
from ddpfix.flow.semantics.torch import method_effects
from ddpfix.libraries.schema import Role, words
from ddpfix.query.results import Query

_PURE_CALLS = words("""
    abs all any argmax bool clamp clone copy cpu current_device deepcopy detach dict dumps enumerate exp float
    format get get_last_lr get_lr get_rank get_world_size getattr hasattr int is_initialized isinstance item items
    join keys len list log lower make_grid max max_memory_allocated mean memory_allocated min named_parameters norm
    now numel numpy ones parameters Path perf_counter permute range replace repr reshape round size sorted split
    sqrt squeeze stack state_dict std str strftime sum tensor time tolist transpose tuple type unsqueeze
    unwrap_model upper values vars view zeros zip
""")
_DEEPEST_HELPER = 2


def shared_work(point: ProgramPoint, statement: ast.stmt) -> Fact | None:
    """A collective, a forward or a backward pass that ran within the statement."""
    for fact in point.trace.facts:
        if _is_shared(fact) and any(
            frame is point.frame and holds(statement, node) for frame, node in fact.point.stack()
        ):
            return fact
    return None


def _is_shared(fact: Fact) -> bool:
    if isinstance(fact, GroupCall):
        return fact.role in (Role.COLLECTIVE, Role.OPTIONAL_COLLECTIVE)
    return isinstance(fact, Forward) or (isinstance(fact, Sink) and fact.effect in (Effect.BACKWARD, Effect.STEP))


def impure_part(
    query: Query, frame: Frame, node: ast.AST, own: Collection[ast.AST] = (), depth: int = 0
) -> ast.AST | None:
    """A part of some code that may do more than compute a value. The calls in `own` are what is meant to be skipped."""
    for part in ast.walk(node):
        if isinstance(part, ast.NamedExpr | ast.Yield | ast.YieldFrom | ast.Await | ast.Global | ast.Nonlocal):
            return part
        if depth and isinstance(part, ast.Attribute | ast.Subscript) and not isinstance(part.ctx, ast.Load):
            return part
        if isinstance(part, ast.Call) and part not in own and not _is_pure_call(query, frame, part, depth):
            return part
    return None


def _is_pure_call(query: Query, frame: Frame, call: ast.Call, depth: int) -> bool:
    callee = scopes.find(query.state, frame, call.func.id) if isinstance(call.func, ast.Name) else None
    if not isinstance(callee, Function):
        is_own_method = isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) == "self"
        return last_name(call) in _PURE_CALLS and not is_own_method and not isinstance(call.func, ast.Call)
    if depth >= _DEEPEST_HELPER or method_effects.COLLECTIVE.search(callee.module.lines_of(callee.node)):
        return False
    body = callee.node.body if isinstance(callee.node, DEFS) else [callee.node.body]
    return all(impure_part(query, callee.scope, line, depth=depth + 1) is None for line in body)
