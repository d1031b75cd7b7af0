"""A write lands on the wrapper, and the inner model is the reader."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from ddpfix import libraries
from ddpfix.findings import Manual, Step
from ddpfix.flow.domain.facts import Access, InnerUse, Use
from ddpfix.flow.domain.objects import Object, inner_models, wrappers_of
from ddpfix.flow.domain.values import cases_of, possible
from ddpfix.flow.domain.worlds import Cond
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import FunctionNode, body_of, identifier_of, statements, value_of
from ddpfix.flow.semantics.torch.model_classes import ModelClass
from ddpfix.flow.semantics.torch.pickles import Pickled
from ddpfix.libraries.schema import Role
from ddpfix.query import diagnostics, method_effects
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, helper_mending, unwrap_safety, unwrapping
from ddpfix.refactor.editing import Suggestion
from ddpfix.refactor.unwrap_safety import Harmful

MANUAL = Manual(
    name="wrapped-write",
    summary="A write lands on the wrapper, and the inner model is the reader",
    fault="""\
`model.gain = 0.5` on a wrapped model sets an attribute of the wrapper. The model's own `forward` goes on reading the
old value, and so does a copy of the model. A name that is only read back from the wrapper is right.""",
    fix="""\
Unsafe. Every read and write of that name moves to the inner model, so the write will take effect on several GPUs.
There is no fix for a write of a layer or a parameter, which belongs above the wrap.""",
    wrong="""\
import torch


class Scale(torch.nn.Module):
    gain = 1.0

    def forward(self, x):
        return x * self.gain


model = torch.nn.DataParallel(Scale())
model.gain = 0.5
print(model(torch.ones(1)))
""",
    right='''\
import torch


def unwrap(model):
    """Return the model inside a (Distributed)DataParallel wrapper, else `model` itself."""
    if isinstance(model, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)):
        return model.module
    return model


class Scale(torch.nn.Module):
    gain = 1.0

    def forward(self, x):
        return x * self.gain


model = torch.nn.DataParallel(Scale())
unwrap(model).gain = 0.5
print(model(torch.ones(1)))
''',
)

_NEIGHBOURS = 4
_ACCESSES = (Access.WRITE, Access.READ, Access.METHOD, Access.UPDATE, Access.PROBE)


def check(query: Query) -> Iterator[object]:
    for visits in by_node(use for use in query.facts(Use) if use.access is Access.WRITE and use.blocked):
        if fault := first_fault(visits, lambda use: _fails(query, use)):
            write, worlds = fault
            case, wrapper = write.blocked[0]
            fix, advice = _suggest(query, write)
            yield diagnostics.finding(
                MANUAL,
                write.point.site,
                worlds,
                message=f"`{write.name}` is set on the {wrapper.spec.name}, and the model inside never sees it",
                symptom="the model goes on with the old value",
                trace=[
                    diagnostics.wrap_step(wrapper),
                    *diagnostics.provenance_steps(case.provenance),
                    _readers(query, write)[0],
                ],
                suggestion=(fix, advice),
                effect="silent",
            )
            yield from helper_mending.mends(
                query, visits, [case for case, _ in write.blocked], None if fix else Harmful(advice)
            )


def _fails(query: Query, write: Use) -> Cond:
    if not _readers(query, write):
        return query.exempt(write.point, "nothing reads this name from the inner model")
    if _is_also_set_inside(query, write):
        return query.exempt(write.point, "the inner model has the same value")
    if any(wrapper.cls and ModelClass.of(wrapper.cls).reader_of(write.name) for _, wrapper in write.blocked):
        return query.exempt(write.point, "the project's own wrapper reads it")
    return query.wrapper_worlds(write.point, write.blocked)


def _models(write: Use) -> list[Object]:
    return [bare for _, wrapper in write.blocked for bare in inner_models(wrapper) if isinstance(bare, Object)]


def _classes(write: Use) -> list[ModelClass]:
    return [ModelClass.of(model.cls) for model in _models(write) if model.cls]


def _readers(query: Query, write: Use) -> list[Step]:
    """Where the model reads the name itself, or is asked for it after the write."""
    found = [
        diagnostics.step(site, f"{identifier_of(site.module.scope_of(site.node))}() reads the model's own value")
        for site in filter(None, (cls.reader_of(write.name) for cls in _classes(write)))
    ]
    facts, inner = write.point.trace.facts, _models(write)
    written_at = facts.index(write)
    for use in facts[written_at:]:
        if isinstance(use, InnerUse) and use.name == write.name and use.access is not Access.WRITE:
            # A copy from before the write would miss it on one GPU too.
            is_later_copy = use.model.copy_of in inner and use.model.copied_at > written_at
            if use.model in inner or is_later_copy:
                found.append(diagnostics.step(use.point.site, "read from the inner model, or a copy of it"))
        elif isinstance(use, Pickled) and _pickles_the_inner_model(query, use, write):
            reads = (site for site in query.program.find(write.name) if _follows_a_load(site))
            found += [diagnostics.step(site, "read from a pickle of the inner model") for site in reads]
    return found


def _pickles_the_inner_model(query: Query, save: Pickled, write: Use) -> bool:
    wrapped = query.logic.both(save.point.path, query.any_of(case.when for case, _ in write.blocked))
    return any(case.value in _models(write) and query.logic.meet(case.when, wrapped) for case in cases_of(save.value))


def _follows_a_load(site: Site) -> bool:
    """Whether this reads an attribute of a variable that is given what `torch.load` returns."""
    module, node = site
    if not (isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load) and isinstance(node.value, ast.Name)):
        return False
    stores = [one for one in module.find(node.value.id, module.scope_of(node)) if one is not node.value]
    values = [
        value_of(module.statement_of(one))
        for one in stores
        if isinstance(one, ast.Name) and isinstance(one.ctx, ast.Store)
    ]
    return bool(values) and all(
        value and any(libraries.meaning_of(module.dotted(part)) is Role.LOAD for part in ast.walk(value))
        for value in values
    )


def _is_also_set_inside(query: Query, write: Use) -> bool:
    """Copying the model's value up to the wrapper is right, and so is setting both."""
    module, scope = write.point.module, write.point.frame.scope_node
    lines = list(statements(body_of(scope) if isinstance(scope, FunctionNode) else module.tree.body))

    def position(node: ast.AST) -> int:
        return lines.index(line) if (line := module.statement_of(node)) in lines else 0

    return any(
        abs(position(use.point.node) - position(write.point.node)) <= (_NEIGHBOURS if use.access is Access.WRITE else 0)
        for use in query.facts(InnerUse)
        if use.name == write.name and use.model in _models(write)
        if use.point.frame is write.point.frame and use.point.node is not write.point.node
    )


def _suggest(query: Query, write: Use) -> Suggestion:
    written = [option for option in possible(write.other) if isinstance(option, Object)] if write.other else []
    is_layer = any(one.maker.startswith("torch.nn.") or (one.cls and one.cls.is_module) for one in written)
    if is_layer or any(method_effects.is_layer(query, cls, write.name) for cls in _classes(write)):
        return None, f"`{write.name}` is a layer or a parameter. {unwrap_safety.ABOVE_THE_WRAP}"
    is_read = any(write.name in method_effects.effects_of(query, cls, "forward").reads for cls in _classes(write))
    if is_read and unwrap_safety.is_on_some_ranks(query, write.point):
        return (
            None,
            f"forward() reads `{write.name}`, and only some ranks get here. Set it on every rank's inner model.",
        )
    sites = {wrapper.site for _, wrapper in write.blocked}
    named = (use for use in query.facts(Use) if use.name == write.name and use.access in _ACCESSES)
    uses = by_node(use for use in named if any(wrapper.site in sites for wrapper in wrappers_of(use.subject)))
    return editing.fix_of("unsafe", (edit for visits in uses for edit in unwrapping.edits_for(query, visits[0]))), (
        f"Write and read `{write.name}` on the inner model. The value will then take effect on several GPUs too."
    )
