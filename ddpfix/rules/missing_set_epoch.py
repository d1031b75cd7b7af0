"""A shuffling `DistributedSampler` gives the same order in every epoch."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from codemods.edits import Insert
from ddpfix.findings import Finding, Manual
from ddpfix.flow import loaders, naming
from ddpfix.flow.conditions import DDP, NEVER, OTHER_RANK, Cond
from ddpfix.flow.facts import Effect, EpochSet, LoaderLoop, Sink
from ddpfix.flow.frames import Loop
from ddpfix.flow.modules import Module, Site, last_name, span_of, statements
from ddpfix.flow.values import Const, Kind, Object, is_missing, possible
from ddpfix.rules.support import editing, telling
from ddpfix.rules.support.editing import Remedy
from ddpfix.rules.support.evidence import Evidence

MANUAL = Manual(
    name="missing-set-epoch",
    summary="A shuffling `DistributedSampler` gives the same order in every epoch",
    fault="""\
A `DistributedSampler` seeds its shuffle with the epoch, and learns the epoch only from `set_epoch`. Without that
call every epoch has the same order, and each rank the same share of the data. Loaders that went through accelerate
or Lightning get the call from them, and evaluation needs none.""",
    fix="""\
Unsafe. `set_epoch(epoch)` is called at the top of the loop over epochs. The order of the data, and so the result of
a run, will change.""",
    wrong="""\
from torch.utils.data import DataLoader, DistributedSampler

sampler = DistributedSampler(range(8), num_replicas=2, rank=0)
loader = DataLoader(range(8), batch_size=4, sampler=sampler)
for epoch in range(2):
    for batch in loader:
        print(batch)
""",
    right="""\
from torch.utils.data import DataLoader, DistributedSampler

sampler = DistributedSampler(range(8), num_replicas=2, rank=0)
loader = DataLoader(range(8), batch_size=4, sampler=sampler)
for epoch in range(2):
    sampler.set_epoch(epoch)
    for batch in loader:
        print(batch)
""",
)

_EVALUATION = {"val", "valid", "validate", "validation", "test", "eval", "evaluate", "evaluation", "dev", "infer"}


def check(evidence: Evidence) -> Iterator[Finding]:
    seen: set[ast.AST] = set()
    for passing in evidence.facts(LoaderLoop):
        site, epochs = passing.sampler.site, _loop_over_epochs(passing)
        if site and epochs and site.node not in seen and (worlds := _fails(evidence, passing, epochs)):
            seen.add(site.node)
            yield telling.finding(
                MANUAL,
                site,
                worlds,
                message="this sampler is not told the epoch, so it shuffles the same way in each",
                symptom="no error: every epoch has the same order, and each rank the same share of the data",
                trace=[
                    telling.step(Site(epochs.frame.module, epochs.node), "the loop over epochs"),
                    telling.step(passing.place.site, "goes through the loader without `set_epoch`"),
                ],
                remedy=_remedy(passing, epochs),
            )


def _loop_over_epochs(passing: LoaderLoop) -> Loop | None:
    def header(loop: Loop) -> str:
        node = loop.node
        return (
            f"{ast.unparse(node.target)} {ast.unparse(node.iter)}"
            if isinstance(node, ast.For)
            else ast.unparse(node.test)
        )

    loops = [loop for loop in passing.place.loops if not loop.is_unrolled]
    named = [loop for loop in loops if "epoch" in header(loop).lower()]
    counted = [loop for loop in loops if isinstance(loop.node, ast.While) or "range(" in header(loop)]
    return next(reversed(named or counted), None)


def _fails(evidence: Evidence, passing: LoaderLoop, epochs: Loop) -> Cond:
    sampler = passing.sampler
    if not _is_training(passing) or _may_be_told(evidence, passing) or "epoch" in sampler.fields:
        return NEVER
    # A sampler that is made anew with a seed of its own may differ in each epoch.
    if not isinstance(sampler.fields.get("seed"), Const) and sampler.made_in is epochs:
        return NEVER
    if sampler.cls and sampler.cls.defines("__iter__") and not _seeds_by_epoch(sampler):
        return NEVER
    return evidence.witness(passing.place, passing.when, origins=[passing.when]) & DDP


def _seeds_by_epoch(sampler: Object) -> bool:
    """Whether a subclass's own `__iter__` depends on the epoch, and does not count it up itself."""
    assert sampler.cls
    text = "".join(own.module.lines_of(own.node) for own in sampler.cls.lineage)
    return bool(re.search(r"self\.epoch\b|super\(.*\)\.__iter__", text)) and not re.search(
        r"epoch \+|set_epoch\(self\.", text
    )


def _is_training(passing: LoaderLoop) -> bool:
    place = passing.place
    backwards = [sink.place for sink in place.episode.of(Sink) if sink.effect is Effect.BACKWARD]
    if any(loop.node is place.node and loop.frame is place.frame for at in backwards for loop in at.loops):
        return True
    if backwards and "train" not in ast.unparse(vars(place.node).get("iter") or place.node):
        return False
    names = [frame.function.name for frame, _ in place.stack() if frame.function]
    names.append(ast.unparse(vars(place.node).get("iter") or place.node))
    if passing.sampler.site:
        names.append(passing.sampler.site.module.lines[passing.sampler.site.line - 1])
    is_evaluation = any(not naming.pieces(name).isdisjoint(_EVALUATION) for name in names)
    return place.grad and not is_evaluation and "no_grad" not in place.module.words(place.node)


def _may_be_told(evidence: Evidence, passing: LoaderLoop) -> bool:
    episode = passing.place.episode
    for call in episode.of(EpochSet):
        is_once = episode.is_script and not call.place.loops and not any(f.is_guessed for f, _ in call.place.stack())
        for receiver in (
            () if is_once or not evidence.logic.worlds[call.place.path] & OTHER_RANK else possible(call.receiver)
        ):
            is_another = loaders.is_kind(receiver, Kind.DISTRIBUTED_SAMPLER, Kind.PLAIN_SAMPLER) or is_missing(receiver)
            if receiver is passing.sampler or not is_another:
                return True
    function = passing.place.frame.function
    if function and function.name in ("__iter__", "__next__") and ".set_epoch(" in function.module.text:
        return True  # a loader of loaders, which is told the epoch from outside and passes it on
    # A call that we never reached, as in a hook, may be the one.
    reached = {call.place.node for call in evidence.facts(EpochSet)}
    own = {frame.module for frame, _ in passing.place.stack()} | episode.passed_over
    for module in evidence.codebase.modules_containing("set_epoch"):
        calls = [node for node in module.nodes_near("set_epoch") if _tells_an_epoch(module, node)]
        is_in_reach = module in own or "__main__" not in module.text
        if any(module in episode.passed_over or (is_in_reach and call not in reached) for call in calls):
            return True
    return not episode.is_whole


def _tells_an_epoch(module: Module, node: ast.AST) -> bool:
    """A mention of `set_epoch`, other than a sampler's own call of another."""
    if isinstance(node, ast.Constant) and node.value == "set_epoch":
        return last_name(module.parent(node)) != "hasattr"
    is_mention = isinstance(node, ast.Attribute) and node.attr == "set_epoch"
    return is_mention and vars(module.scope_of(node)).get("name") != "set_epoch"


def _remedy(passing: LoaderLoop, epochs: Loop) -> Remedy:
    advice = "Call `set_epoch(epoch)` on the sampler at the start of each epoch."
    place, node = passing.place, epochs.node
    spot: tuple[ast.stmt, str] | None = None
    frame = epochs.frame
    if (counter := _counter(node)) and frame in passing.spellings and passing.sampler.made_in is not epochs:
        spot = node.body[0], counter
    if spot is None and "epoch" in place.frame.fields and place.frame in passing.spellings:
        frame, spot = place.frame, (place.module.statement_of(place.node), "epoch")
    if spot is None:
        return None, advice
    (before, epoch), (sampler, is_always) = spot, passing.spellings[frame]
    code = f"{sampler}.set_epoch({epoch})"
    if not is_always:
        code = f'if hasattr({sampler}, "set_epoch"):\n    {code}'
    edits = editing.edits_in(frame.module, Insert(span_of(before), code))
    return editing.fix_of("unsafe", edits), f"{advice} The order of the data, and so the results, will change."


def _counter(loop: ast.For | ast.While) -> str | None:
    """The variable that counts a loop's passes."""
    if isinstance(loop, ast.While):
        counter = loop.test.left if isinstance(loop.test, ast.Compare) else None
        raised = (line.target for line in statements(loop.body) if isinstance(line, ast.AugAssign))
        is_counted = counter and "epoch" in last_name(counter) and ast.unparse(counter) in map(ast.unparse, raised)
        return ast.unparse(counter) if counter and is_counted else None
    counts = "range" in ast.unparse(loop.iter) or last_name(loop.target) == "epoch"
    return loop.target.id if counts and isinstance(loop.target, ast.Name) else None
