"""A write lands on the wrapper, and the inner model is the reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ddpfix.findings import Finding, Manual, Step
from ddpfix.flow.domain.facts import Access, InnerUse, Use
from ddpfix.flow.domain.objects import Object, inner_models, wrappers_of
from ddpfix.flow.domain.values import possible
from ddpfix.flow.domain.worlds import NEVER, Cond
from ddpfix.flow.index.modules import Site
from ddpfix.flow.semantics.torch import method_effects
from ddpfix.flow.semantics.torch.method_effects import AttributeKind
from ddpfix.query import diagnostics
from ddpfix.query.results import Query, by_node, first_fault
from ddpfix.refactor import editing, unwrap_safety, unwrapping
from ddpfix.refactor.editing import Suggestion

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
    right="""\
import torch


class Scale(torch.nn.Module):
    gain = 1.0

    def forward(self, x):
        return x * self.gain


model = torch.nn.DataParallel(Scale())
model.module.gain = 0.5
print(model(torch.ones(1)))
""",
)

_NEIGHBOURS = 4


def check(query: Query) -> Iterator[Finding]:
    by_name = defaultdict(list)
    for use in query.facts(Use):
        if use.access in (Access.WRITE, Access.READ, Access.METHOD, Access.UPDATE, Access.PROBE) and any(
            wrappers_of(use.subject)
        ):
            by_name[use.name].append(use)
    for uses in by_name.values():
        for visits in by_node(use for use in uses if use.access is Access.WRITE and use.blocked):
            if fault := first_fault(visits, lambda use: _fails(query, use)):
                write, worlds = fault
                case, wrapper = write.blocked[0]
                yield diagnostics.finding(
                    MANUAL,
                    write.point.site,
                    worlds,
                    message=f"`{write.name}` is set on the {wrapper.spec.name}, and the model inside never sees it",
                    symptom="no error: the model goes on with the old value",
                    trace=[
                        diagnostics.wrap_step(wrapper),
                        *diagnostics.provenance_steps(case.provenance),
                        *_readers(write)[:1],
                    ],
                    suggestion=_suggest(query, write, uses),
                )


def _fails(query: Query, write: Use) -> Cond:
    if not _readers(write) or _is_also_set_inside(write):
        return NEVER
    if any(wrapper.cls and method_effects.reader_of(wrapper.cls, write.name) for _, wrapper in write.blocked):
        return NEVER  # the project's own wrapper reads it
    return query.wrapper_worlds(write.point, write.blocked)


def _models(write: Use) -> list[Object]:
    return [bare for _, wrapper in write.blocked for bare in inner_models(wrapper) if isinstance(bare, Object)]


def _readers(write: Use) -> list[Step]:
    """Where the model reads the name itself, or is asked for it after the write."""
    found, inner = [], _models(write)
    for model in inner:
        if model.cls and (reader := method_effects.reader_of(model.cls, write.name)):
            method, attribute = reader
            found.append(
                diagnostics.step(Site(method.module, attribute), f"{method.name}() reads the model's own value")
            )
    facts = write.point.trace.facts
    written_at = facts.index(write)
    for use in facts[written_at:]:
        if isinstance(use, InnerUse) and use.name == write.name and use.access is not Access.WRITE:
            # A copy from before the write would miss it on one GPU too.
            is_later_copy = use.model.copy_of in inner and use.model.copied_at > written_at
            if use.model in inner or is_later_copy:
                found.append(diagnostics.step(use.point.site, "read from the inner model, or a copy of it"))
    return found


def _is_also_set_inside(write: Use) -> bool:
    """Copying the model's value up to the wrapper is right, and so is setting both."""
    line = write.point.site.line
    return any(
        use.name == write.name
        and use.model in _models(write)
        and use.point.frame is write.point.frame
        and use.point.node is not write.point.node
        and abs(use.point.site.line - line) <= (_NEIGHBOURS if use.access is Access.WRITE else 0)
        for use in write.point.trace.of(InnerUse)
    )


def _suggest(query: Query, write: Use, uses: Sequence[Use]) -> Suggestion:
    written = [option for option in possible(write.other) if isinstance(option, Object)] if write.other else []
    is_layer = any(one.maker.startswith("torch.nn.") or (one.cls and one.cls.is_module) for one in written)
    if is_layer or any(
        model.cls and method_effects.attribute_kind(model.cls, write.name) is AttributeKind.LAYER
        for model in _models(write)
    ):
        return None, unwrap_safety.MOVE_ABOVE + "Set this above the wrap."
    sites = {wrapper.site for _, wrapper in write.blocked}
    edits = []
    for visits in by_node(use for use in uses if any(wrapper.site in sites for wrapper in wrappers_of(use.subject))):
        edits += unwrapping.for_uses(query, visits).around(visits[0].point.module, visits[0].expression)
    return editing.fix_of("unsafe", edits), (
        f"Write and read `{write.name}` on the inner model. The value will then take effect on several GPUs too."
    )
