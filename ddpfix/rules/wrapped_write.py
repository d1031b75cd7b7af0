"""A write lands on the wrapper, and the inner model is the reader."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ddpfix.findings import Finding, Manual, Step
from ddpfix.flow import models
from ddpfix.flow.conditions import NEVER, Cond
from ddpfix.flow.facts import Access, InnerUse, Use
from ddpfix.flow.models import Nature
from ddpfix.flow.modules import Site
from ddpfix.flow.values import Object, cores, layers, possible
from ddpfix.rules.support import editing, telling, training, unwrapping
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence, by_node, first_fault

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


def check(evidence: Evidence) -> Iterator[Finding]:
    by_name = defaultdict(list)
    for use in evidence.facts(Use):
        if use.access in (Access.WRITE, Access.READ, Access.METHOD, Access.UPDATE, Access.PROBE) and any(
            layers(use.subject)
        ):
            by_name[use.name].append(use)
    for uses in by_name.values():
        for visits in by_node(use for use in uses if use.access is Access.WRITE and use.blocked):
            if fault := first_fault(visits, lambda use: _fails(evidence, use)):
                write, worlds = fault
                alt, layer = write.blocked[0]
                yield telling.finding(
                    MANUAL,
                    write.place.site,
                    worlds,
                    message=f"`{write.name}` is set on the {layer.wrapper.name}, and the model inside never sees it",
                    symptom="no error: the model goes on with the old value",
                    trace=[telling.wrap_step(layer), *telling.trail_steps(alt.trail), *_readers(write)[:1]],
                    remedy=_remedy(evidence, write, uses),
                )


def _fails(evidence: Evidence, write: Use) -> Cond:
    if not _readers(write) or _is_also_set_inside(write):
        return NEVER
    if any(layer.cls and models.reader_of(layer.cls, write.name) for _, layer in write.blocked):
        return NEVER  # the project's own wrapper reads it
    return evidence.witness_wrapper(write.place, write.blocked)


def _models(write: Use) -> list[Object]:
    return [core for _, layer in write.blocked for core in cores(layer) if isinstance(core, Object)]


def _readers(write: Use) -> list[Step]:
    """Where the model reads the name itself, or is asked for it after the write."""
    found, inner = [], _models(write)
    for model in inner:
        if model.cls and (reader := models.reader_of(model.cls, write.name)):
            method, attribute = reader
            found.append(telling.step(Site(method.module, attribute), f"{method.name}() reads the model's own value"))
    facts = write.place.episode.facts
    written_at = facts.index(write)
    for use in facts[written_at:]:
        if isinstance(use, InnerUse) and use.name == write.name and use.access is not Access.WRITE:
            # A copy from before the write would miss it on one GPU too.
            is_later_copy = use.model.copy_of in inner and use.model.copied_at > written_at
            if use.model in inner or is_later_copy:
                found.append(telling.step(use.place.site, "read from the inner model, or a copy of it"))
    return found


def _is_also_set_inside(write: Use) -> bool:
    """Copying the model's value up to the wrapper is right, and so is setting both."""
    line = write.place.site.line
    return any(
        use.name == write.name
        and use.model in _models(write)
        and use.place.frame is write.place.frame
        and use.place.node is not write.place.node
        and abs(use.place.site.line - line) <= (_NEIGHBOURS if use.access is Access.WRITE else 0)
        for use in write.place.episode.of(InnerUse)
    )


def _remedy(evidence: Evidence, write: Use, uses: Sequence[Use]) -> Remedy:
    written = [option for option in possible(write.other) if isinstance(option, Object)] if write.other else []
    is_layer = any(one.maker.startswith("torch.nn.") or (one.cls and one.cls.is_module) for one in written)
    if is_layer or any(model.cls and models.nature(model.cls, write.name) is Nature.LAYER for model in _models(write)):
        return None, training.MOVE_ABOVE + "Set this above the wrap."
    sites = {layer.site for _, layer in write.blocked}
    edits = []
    for visits in by_node(use for use in uses if any(layer.site in sites for layer in layers(use.subject))):
        edits += unwrapping.for_uses(evidence, visits).around(visits[0].place.module, visits[0].expression)
    return editing.fix_of("unsafe", edits), (
        f"Write and read `{write.name}` on the inner model. The value will then take effect on several GPUs too."
    )
