"""Moving a read of a plain setting above the wrap, where that is provably the same."""

from __future__ import annotations

import ast
from collections.abc import Sequence

from codemods.edits import Hoist
from ddpfix import libraries
from ddpfix.findings import FileEdit
from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Object, inner_models, wrappers_of
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import Def, chain_of, holds, last_name, span_of, statements, targets, value_of
from ddpfix.flow.semantics.torch.model_classes import AttributeKind, ModelClass, kind_of, registered_as
from ddpfix.libraries import purity
from ddpfix.libraries.purity import Purity
from ddpfix.libraries.schema import Role, words
from ddpfix.libraries.torch import RETURNS_SELF
from ddpfix.query import definitions, method_effects
from ddpfix.query.results import Query
from ddpfix.refactor import editing

# What the calls that return the model run of its own code, if its class overrides them.
_CALLED_IN_PASSING = RETURNS_SELF | words("_apply __deepcopy__ __getstate__ __setstate__")
_PLAIN_DATA = (AttributeKind.DATA, AttributeKind.UNSURE)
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
        and _is_pure(query, statement, use)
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
        cls = ModelClass.of(bare.cls) if isinstance(bare, Object) and bare.cls else None
        if cls is None or cls.kind(name) not in _PLAIN_DATA:
            return False
        if any(
            name in module.references(one).of_self for hook in _CALLED_IN_PASSING for module, one in cls.reached(hook)
        ):
            return False
        is_copied = all(isinstance(value.node, ast.Attribute) for value in cls.assigned(name))
        if cls.kind(name) is AttributeKind.UNSURE and not is_copied:
            return False
    return not any(map(_is_registered, query.program.find(name)))


def _is_registered(site: Site) -> bool:
    """Whether this mention of a name makes a buffer or a parameter of it, which DDP's constructor overwrites."""
    module, node = site
    if isinstance(node, ast.Constant):
        return bool(registered_as(module, node))
    value = value_of(module.statement_of(node)) if isinstance(node, ast.Attribute) else None
    is_store = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    return is_store and value is not None and kind_of(Site(module, value)) not in _PLAIN_DATA


def _is_pure(query: Query, statement: ast.Assign | ast.AnnAssign, use: Use) -> bool:
    stored, subject = list(targets(statement)), chain_of(use.expression)
    if len(stored) != 1 or not chain_of(stored[0]) or not subject or not statement.value:
        return False
    parts = [part for part in ast.walk(statement.value) if isinstance(part, ast.expr)]
    calls = (Site(use.point.module, part.func) for part in parts if isinstance(part, ast.Call))
    return (
        all(isinstance(part, _PURE_NODES) for part in parts)
        and all(_purity(query, callee) in (Purity.PURE, Purity.COPIES) for callee in calls)
        and sum(chain_of(part) == subject for part in parts) == 1
        and chain_of(stored[0])[: len(subject)] != subject
    )


def _purity(query: Query, callee: Site) -> Purity | None:
    meant = definitions.resolve(query, callee)
    if isinstance(meant, str):
        return purity.of_function(meant) if meant.startswith("builtins.") else None
    is_a_number = last_name(callee.node) in ("item", "max", "min", "tolist")
    return Purity.COPIES if is_a_number and isinstance(callee.node, ast.Attribute) else None


def _may_pass(
    query: Query, use: Use, statement: ast.Assign | ast.AnnAssign, passed: list[ast.stmt], wraps: set[ast.AST]
) -> bool:
    module, subject, target = use.point.module, chain_of(use.expression), last_name(next(targets(statement)))
    used = [module.references(part) for part in (*targets(statement), statement.value) if part]
    inputs = {name for part in used for name in part.names}
    untouchable = inputs.difference({subject[-1], "self"}, *(part.called for part in used))
    for line in statements(passed):
        if not isinstance(line, ast.If | ast.Assign | ast.AnnAssign | ast.Expr | ast.Pass):
            return False
        for stored in targets(line):
            if chain_of(stored) == subject:
                if not _keeps_the_model(query, Site(module, value_of(line) or line), subject, wraps):
                    return False
            elif last_name(stored) in inputs:
                return False
    for node in (node for line in passed for node in ast.walk(line)):
        if isinstance(node, ast.NamedExpr) or (chain_of(node) and last_name(node) in (target, use.name)):
            return False
        if isinstance(node, ast.Call) and node not in wraps and not _is_bystander(query, use, node, untouchable):
            return False
    return True


def _keeps_the_model(query: Query, site: Site, subject: tuple[str, ...], wraps: set[ast.AST]) -> bool:
    module, value = site
    if isinstance(value, ast.IfExp):
        sources = [value.body, value.orelse]
    elif not isinstance(value, ast.Call):
        return chain_of(value) == subject
    elif isinstance(value.func, ast.Attribute) and value.func.attr in RETURNS_SELF:
        sources = [value.func.value]
    else:
        role = libraries.meaning_of(module.dotted(value.func))
        sources = value.args[:1] if value in wraps or role in (Role.SAME_MODEL, Role.COPY) else []
    return bool(sources) and all(_keeps_the_model(query, Site(module, one), subject, wraps) for one in sources)


def _is_bystander(query: Query, use: Use, call: ast.Call, untouchable: set[str]) -> bool:
    """Whether a call leaves the statement's inputs and its target alone."""
    module, name = use.point.module, last_name(call)
    meant = definitions.resolve(query, Site(module, call.func))
    given = {one for part in (*call.args, *call.keywords) for one in module.references(part).names}
    if isinstance(meant, str):  # a library reaches only what it is given
        keeps = libraries.meaning_of(meant) in (Role.SAME_MODEL, Role.COPY) or meant == "builtins.print"
        return keeps or given.isdisjoint({*untouchable, last_name(use.expression), "self"})
    if not meant and isinstance(call.func, ast.Attribute):
        is_a_log = guesses.is_observer(last_name(call.func.value)) and guesses.only_reports(name)
        return name in RETURNS_SELF or is_a_log or isinstance(call.func.value, ast.Constant)
    if len(meant) != 1 or not isinstance(meant[0].node, ast.ClassDef) or not given.isdisjoint(untouchable):
        return False
    methods = list(method_effects.class_at(query, meant[0]).reached("__init__"))
    return bool(methods) and not any(
        home.references(method).names & {*untouchable, "setattr"} or _calls_its_arguments(method)
        for home, method in methods
    )


def _calls_its_arguments(method: Def) -> bool:
    parameters = {parameter.arg for parameter in method.args.args[1:]}
    return any(
        isinstance(node, ast.Call)
        and last_name(node.func.value if isinstance(node.func, ast.Attribute) else node.func) in parameters
        and last_name(node) not in RETURNS_SELF | {"parameters", "state_dict"}
        for node in ast.walk(method)
    )
