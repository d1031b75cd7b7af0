"""Moving a read of a plain setting above the wrap, where that is provably the same."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence

from codemods.edits import Hoist
from ddpfix.findings import FileEdit
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Class, Function, Object, inner_models, wrappers_of
from ddpfix.flow.domain.values import External
from ddpfix.flow.index.modules import Module
from ddpfix.flow.index.syntax import holds, last_name, span_of, statements, targets
from ddpfix.flow.interp import scopes
from ddpfix.flow.semantics.torch import method_effects
from ddpfix.flow.semantics.torch.method_effects import AttributeKind
from ddpfix.libraries.schema import words
from ddpfix.libraries.torch import RETURNS_SELF
from ddpfix.query.results import Query
from ddpfix.refactor import editing

_PURE_FUNCTIONS = words("abs bool dict float int len list max min round sorted str sum tuple")
_PURE_METHODS = words("item max min tolist")
_KEEP_ATTRIBUTES = RETURNS_SELF | words("convert_sync_batchnorm convert_syncbn_model deepcopy")
# What those calls run of the model's own code, if its class overrides them.
_CALLED_IN_PASSING = RETURNS_SELF | words("_apply __deepcopy__ __getstate__ __setstate__")
_BYSTANDERS = words("""
    barrier debug device device_count format get_rank get_world_size getenv info init_process_group is_available
    is_initialized print range set_device warning
""")
_PURE_NODES = (
    ast.Name,
    ast.Attribute,
    ast.Subscript,
    ast.Slice,
    ast.Constant,
    ast.BinOp,
    ast.UnaryOp,
    ast.Tuple,
    ast.Call,
)


def hoist(query: Query, uses: Sequence[Use]) -> list[FileEdit] | None:
    use, module = uses[0], uses[0].point.module
    statement = module.statement_of(use.point.node)
    if use.access is not Access.READ or not isinstance(statement, ast.Assign | ast.AnnAssign) or not statement.value:
        return None
    block = module.block_of(statement)
    wraps = [wrapper for visit in uses for wrapper in wrappers_of(visit.subject)]
    before = block[: block.index(statement)]
    holders = [_holder(before, module, wrap.site.module, wrap.site.node) for wrap in wraps]
    if None in holders or any(wrap.spec.is_transparent for wrap in wraps):
        return None
    passed = before[min(index for index in holders if index is not None) :]
    is_same = (
        all(visit.point.frame.function is use.point.frame.function for visit in uses)
        and _is_plain_attribute(query, uses)
        and _is_pure(statement, use)
        and _may_pass(query, use, statement, passed, {wrap.site.node for wrap in wraps})
    )
    return editing.edits_in(module, Hoist(span_of(statement), span_of(passed[0]))) if is_same else None


def _holder(block: list[ast.stmt], module: Module, wrap_module: Module, wrap: ast.AST) -> int | None:
    if wrap_module is not module or module.scope_of(wrap) is not module.scope_of(block[0] if block else wrap):
        return None
    return next((index for index, statement in enumerate(block) if holds(statement, wrap)), None)


def _is_plain_attribute(query: Query, uses: Sequence[Use]) -> bool:
    name = uses[0].name
    for bare in (bare for use in uses for bare in inner_models(use.subject)):
        cls = bare.cls if isinstance(bare, Object) else None
        if cls is None or method_effects.attribute_kind(cls, name) not in (AttributeKind.DATA, AttributeKind.UNSURE):
            return False
        if any(name in method_effects.names_used(cls, hook) for hook in _CALLED_IN_PASSING):
            return False
        made_by = [vars(store)["value"] for _, store, _ in cls.stores(name)]
        if method_effects.attribute_kind(cls, name) is AttributeKind.UNSURE and not all(
            isinstance(value, ast.Attribute) for value in made_by
        ):
            return False
    registers = re.compile(rf"(register_\w+|add_module)\(\s*['\"]{name}['\"]|\.{name} = .*(Parameter|Buffer)\(")
    return not any(registers.search(module.text) for module in query.codebase.modules_containing(name))


def _is_pure(statement: ast.Assign | ast.AnnAssign, use: Use) -> bool:
    stored = list(targets(statement))
    if len(stored) != 1 or not isinstance(stored[0], ast.Name | ast.Attribute) or not statement.value:
        return False
    subject = ast.unparse(use.expression)
    parts = [part for part in ast.walk(statement.value) if isinstance(part, ast.expr)]
    return (
        editing.is_plain_reference(use.expression)
        and all(isinstance(part, _PURE_NODES) for part in parts)
        and all(_is_pure_call(part) for part in parts if isinstance(part, ast.Call))
        and sum(ast.unparse(part) == subject for part in parts) == 1
        and not f"{ast.unparse(stored[0])}.".startswith(f"{subject}.")
    )


def _is_pure_call(call: ast.Call) -> bool:
    return last_name(call) in (_PURE_FUNCTIONS if isinstance(call.func, ast.Name) else _PURE_METHODS)


def _may_pass(
    query: Query, use: Use, statement: ast.Assign | ast.AnnAssign, passed: list[ast.stmt], wraps: set[ast.AST]
) -> bool:
    subject, target = ast.unparse(use.expression), last_name(next(targets(statement)))
    inputs = {last_name(part) for part in ast.walk(statement) if isinstance(part, ast.Name | ast.Attribute)}
    untouchable = inputs - {last_name(use.expression), "self"} - _PURE_FUNCTIONS - _PURE_METHODS
    for line in statements(passed):
        if not isinstance(line, ast.If | ast.Assign | ast.Expr | ast.Pass):
            return False
        for stored in targets(line):
            if ast.unparse(stored) == subject:
                if not _keeps_the_model(vars(line)["value"], subject, wraps):
                    return False
            elif last_name(stored) in inputs:
                return False
    for node in (node for line in passed for node in ast.walk(line)):
        if isinstance(node, ast.Name | ast.Attribute) and last_name(node) in (target, use.name):
            return False
        if isinstance(node, ast.NamedExpr):
            return False
        if isinstance(node, ast.Call) and node not in wraps and not _is_bystander(query, use, node, untouchable):
            return False
    return True


def _keeps_the_model(value: ast.expr, subject: str, wraps: set[ast.AST]) -> bool:
    if isinstance(value, ast.IfExp):
        return _keeps_the_model(value.body, subject, wraps) and _keeps_the_model(value.orelse, subject, wraps)
    if not isinstance(value, ast.Call):
        return ast.unparse(value) == subject
    if isinstance(value.func, ast.Attribute) and value.func.attr in RETURNS_SELF:
        return _keeps_the_model(value.func.value, subject, wraps)
    keeps = value in wraps or last_name(value) in _KEEP_ATTRIBUTES
    return keeps and bool(value.args) and _keeps_the_model(value.args[0], subject, wraps)


def _is_bystander(query: Query, use: Use, call: ast.Call, untouchable: set[str]) -> bool:
    """Whether a call leaves the statement's inputs and its target alone."""
    if last_name(call) in _KEEP_ATTRIBUTES | _BYSTANDERS | _PURE_FUNCTIONS:
        return True
    callee = scopes.find(query.state, use.point.frame, call.func.id) if isinstance(call.func, ast.Name) else None
    constructor = callee.member("__init__") if isinstance(callee, Class) else None
    if isinstance(callee, External) or not isinstance(constructor, Function) or not isinstance(callee, Class):
        return False
    used = frozenset().union(
        *(method.module.words(method.node) for method in method_effects.reached_methods(callee, "__init__"))
    )
    given = {last_name(part) for argument in call.args for part in ast.walk(argument)}
    return (
        used.isdisjoint({*untouchable, "setattr", "global"})
        and given.isdisjoint(untouchable)
        and not _calls_its_arguments(constructor)
    )


def _calls_its_arguments(constructor: Function) -> bool:
    parameters = {parameter.arg for parameter in constructor.node.args.args[1:]}
    return any(
        isinstance(node, ast.Call)
        and last_name(node.func.value if isinstance(node.func, ast.Attribute) else node.func) in parameters
        and last_name(node) not in RETURNS_SELF | {"parameters", "state_dict"}
        for node in ast.walk(constructor.node)
    )
