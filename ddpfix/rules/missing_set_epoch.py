"""A shuffling `DistributedSampler` gives the same order in every epoch."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain

from codemods.edits import Insert
from ddpfix.findings import FileEdit, Finding, Manual
from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Effect, EpochSet, LoaderLoop, Sink
from ddpfix.flow.domain.frames import Loop
from ddpfix.flow.domain.values import NONE, Const, Kind, Object, is_missing, possible
from ddpfix.flow.domain.worlds import DDP, NEVER, OTHER_RANK, Cond
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import last_name, span_of, statements
from ddpfix.flow.semantics.torch import loaders
from ddpfix.query import diagnostics
from ddpfix.query.results import Query
from ddpfix.refactor import editing
from ddpfix.refactor.editing import Suggestion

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

_ADVICE = "Call `set_epoch(epoch)` on the sampler at the start of each epoch."
_EVALUATION = {"val", "valid", "validate", "validation", "test", "eval", "evaluate", "evaluation", "dev", "infer"}


def check(query: Query) -> Iterator[Finding]:
    faults: dict[Site, dict[Object, tuple[LoaderLoop, Loop, Cond]]] = defaultdict(dict)
    for passing in query.facts(LoaderLoop):
        site, epochs = passing.sampler.site, _loop_over_epochs(passing)
        if site and epochs and (worlds := _fails(query, passing, epochs)):
            faults[site].setdefault(passing.sampler, (passing, epochs, worlds))
    for site, samplers in faults.items():  # a factory makes several in one place
        passing, epochs, worlds = next(iter(samplers.values()))
        insertions = [_insertion(one, loop) for one, loop, _ in samplers.values()]
        suggestion: Suggestion = None, _ADVICE
        if all(insertions):
            fix = editing.fix_of("unsafe", chain.from_iterable(insertions))
            suggestion = fix, f"{_ADVICE} The order of the data, and so the results, will change."
        yield diagnostics.finding(
            MANUAL,
            site,
            worlds,
            message="this sampler is not told the epoch, so it shuffles the same way in each",
            symptom="no error: every epoch has the same order, and each rank the same share of the data",
            trace=[
                diagnostics.step(Site(epochs.frame.module, epochs.node), "the loop over epochs"),
                diagnostics.step(passing.point.site, "goes through the loader without `set_epoch`"),
            ],
            suggestion=suggestion,
        )


def _loop_over_epochs(passing: LoaderLoop) -> Loop | None:
    def header(loop: Loop) -> str:
        node = loop.node
        return (
            f"{ast.unparse(node.target)} {ast.unparse(node.iter)}"
            if isinstance(node, ast.For)
            else ast.unparse(node.test)
        )

    loops = [loop for loop in passing.point.loops if not loop.is_unrolled]
    named = [loop for loop in loops if "epoch" in header(loop).lower()]
    counted = [loop for loop in loops if isinstance(loop.node, ast.While) or "range(" in header(loop)]
    return next(reversed(named or counted), None)


def _fails(query: Query, passing: LoaderLoop, epochs: Loop) -> Cond:
    sampler = passing.sampler
    if not _is_training(passing) or _may_be_told(query, passing) or "epoch" in sampler.fields:
        return NEVER
    # A sampler that is made anew with a seed of its own may differ in each epoch.
    if not isinstance(sampler.fields.get("seed"), Const) and sampler.made_in is epochs:
        return NEVER
    if sampler.cls and sampler.cls.defines("__iter__") and not _seeds_by_epoch(sampler):
        return NEVER
    return query.failing_worlds(passing.point, passing.when, origins=[passing.when]) & DDP


def _seeds_by_epoch(sampler: Object) -> bool:
    """Whether a subclass's own `__iter__` depends on the epoch, and does not count it up itself."""
    assert sampler.cls
    text = "".join(own.module.lines_of(own.node) for own in sampler.cls.lineage)
    return bool(re.search(r"self\.epoch\b|super\(.*\)\.__iter__", text)) and not re.search(
        r"epoch \+|set_epoch\(self\.", text
    )


def _is_training(passing: LoaderLoop) -> bool:
    point = passing.point
    backwards = [sink.point for sink in point.trace.of(Sink) if sink.effect is Effect.BACKWARD]
    if any(loop.node is point.node and loop.frame is point.frame for at in backwards for loop in at.loops):
        return True
    if backwards and "train" not in ast.unparse(vars(point.node).get("iter") or point.node):
        return False
    names = [frame.function.name for frame, _ in point.stack() if frame.function]
    names.append(ast.unparse(vars(point.node).get("iter") or point.node))
    if passing.sampler.site:
        names.append(passing.sampler.site.module.lines[passing.sampler.site.line - 1])
    is_evaluation = any(not guesses.pieces(name).isdisjoint(_EVALUATION) for name in names)
    return point.grad and not is_evaluation and "no_grad" not in point.module.words(point.node)


def _may_be_told(query: Query, passing: LoaderLoop) -> bool:
    trace = passing.point.trace
    for call in trace.of(EpochSet):
        is_once = trace.is_script and not call.point.loops and not any(f.is_guessed for f, _ in call.point.stack())
        for receiver in (
            () if is_once or not query.logic.worlds[call.point.path] & OTHER_RANK else possible(call.receiver)
        ):
            is_another = loaders.is_kind(receiver, Kind.DISTRIBUTED_SAMPLER, Kind.PLAIN_SAMPLER) or is_missing(receiver)
            if receiver is passing.sampler or not is_another:
                return True
    function = passing.point.frame.function
    if function and function.name in ("__iter__", "__next__") and ".set_epoch(" in function.module.text:
        return True  # a loader of loaders, which is told the epoch from outside and passes it on
    # A call that we never reached, as in a hook, may be the one.
    reached = {call.point.node for call in query.facts(EpochSet)}
    own = {frame.module for frame, _ in passing.point.stack()} | trace.skipped_modules
    for module in query.codebase.modules_containing("set_epoch"):
        calls = [node for node in module.nodes_near("set_epoch") if _tells_an_epoch(module, node)]
        calls = [call for call in calls if call in reached or not _was_asked_in_vain(passing, module, call)]
        is_in_reach = module in own or "__main__" not in module.text
        if any(module in trace.skipped_modules or (is_in_reach and call not in reached) for call in calls):
            return True
    return not trace.is_complete


def _was_asked_in_vain(passing: LoaderLoop, module: Module, call: ast.AST) -> bool:
    """Whether a call that we never reached stands, in code that did run, under a probe of the wrong object."""
    guard, scope = module.parent(module.statement_of(call)), module.scope_of(call)
    frames = (frame for frame, _ in passing.point.stack() if frame.module is module)
    has_run = any(scope is frame.scope_node for frame in frames)
    return has_run and isinstance(guard, ast.If) and last_name(guard.test) in ("hasattr", "isinstance")


def _tells_an_epoch(module: Module, node: ast.AST) -> bool:
    """A mention of `set_epoch`, other than a sampler's own call of another."""
    if isinstance(node, ast.Constant) and node.value == "set_epoch":
        return last_name(module.parent(node)) != "hasattr"
    is_mention = isinstance(node, ast.Attribute) and node.attr == "set_epoch"
    return is_mention and vars(module.scope_of(node)).get("name") != "set_epoch"


def _insertion(passing: LoaderLoop, epochs: Loop) -> list[FileEdit]:
    """The call of `set_epoch`: at the top of the loop over epochs, or else just above the loop over the loader."""
    point, counter = passing.point, _counter(epochs.node)
    if counter and epochs.frame in passing.spellings and passing.sampler.made_in is not epochs:
        frame, before = epochs.frame, epochs.node.body[0]
    else:
        frame, before = point.frame, point.module.statement_of(point.node)
        is_given = not isinstance(frame.fields.get("epoch", NONE), Const)
        counter = counter if counter and frame is epochs.frame else "epoch" if is_given else None
    if counter is None or frame not in passing.spellings:
        return []
    sampler, is_always = passing.spellings[frame]
    code = f"{sampler}.set_epoch({counter})"
    if not is_always:
        code = f'if hasattr({sampler}, "set_epoch"):\n    {code}'
    return editing.edits_in(frame.module, Insert(span_of(before), code))


def _counter(loop: ast.For | ast.While) -> str | None:
    """The variable that counts a loop's passes."""
    if isinstance(loop, ast.While):
        counter = loop.test.left if isinstance(loop.test, ast.Compare) else None
        raised = (line.target for line in statements(loop.body) if isinstance(line, ast.AugAssign))
        is_counted = counter and "epoch" in last_name(counter) and ast.unparse(counter) in map(ast.unparse, raised)
        return ast.unparse(counter) if counter and is_counted else None
    counts = "range" in ast.unparse(loop.iter) or last_name(loop.target) == "epoch"
    return loop.target.id if counts and isinstance(loop.target, ast.Name) else None
