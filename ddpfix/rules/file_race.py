"""Ranks fight over a path, or one reads what another may not have written yet."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace

from codemods.edits import AddArgument
from ddpfix.findings import Effect, FileEdit, Finding, Manual, Step
from ddpfix.flow import guesses
from ddpfix.flow.domain.facts import Fact, Forward, GroupCall, Saved
from ddpfix.flow.domain.objects import Object
from ddpfix.flow.domain.ranks import FileEffect, MaySync, NameMade, OwnName
from ddpfix.flow.domain.values import Const
from ddpfix.flow.domain.worlds import DDP, MAIN_RANK, OTHER_RANK
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import catches, last_name, span_of, value_of
from ddpfix.libraries.files import FileOp, Variation
from ddpfix.query import diagnostics, exemptions, nodes, paths, ranks
from ddpfix.query.diagnostics import step
from ddpfix.query.merging import Veto
from ddpfix.query.results import Query
from ddpfix.refactor import collectives, editing, effects
from ddpfix.refactor.editing import Suggestion

_EXAMPLE = """\
import os

import torch.distributed as dist

dist.init_process_group("gloo")
os.makedirs("results"%s)
print(dist.get_rank())
"""
MANUAL = Manual(
    name="file-race",
    summary="Ranks fight over a path, or one reads what another may not have written yet",
    fault="""\
The ranks share a disk. Where all of them make one folder, overwrite one file or delete one, a test that it exists is
no help: another rank can come between the test and the call. A rank that reads what another writes needs a collective
between the two. A folder that each rank names by its own clock or random number is not one folder. And on several
nodes, `local_rank == 0` picks one writer on each node.

A path with the rank in it is fine, and so is what a parent does before it spawns the ranks.""",
    fix="""\
Safe: `exist_ok=True`, where a test shows that the folder may exist; without one it is unsafe, since the error may be
there to protect an earlier run. Unsafe: a rank test around a write, a barrier before a read, and a broadcast of the
first rank's name. Deleting, and the choice of the rank that writes on several nodes, get advice.""",
    wrong=_EXAMPLE % "",
    right=_EXAMPLE % ", exist_ok=True",
)

_ERRORS = {FileOp.MAKE: "FileExistsError", FileOp.DELETE: "FileNotFoundError", FileOp.READ: "FileNotFoundError"}
_NOT_TOGETHER = "Not every rank gets here together. Let one rank write, then call `barrier()` where they all do."


def check(query: Query) -> Iterator[Finding | Veto]:
    for effect in query.facts(FileEffect):
        if effect.op is FileOp.READ and not ranks.can_communicate(query, effect.point):
            yield Veto(effect.point.site.location, _NOT_TOGETHER, holds_back_fix=True)
        elif (
            effect.op is FileOp.WRITE and ranks.ranks_at(query, effect.point) & OTHER_RANK and not _races(query, effect)
        ):
            reason = "Other calls get here with a path of their own. Put the rank test around this caller instead."
            yield Veto(effect.point.site.location, reason, holds_back_fix=True)
    for effect in query.once(_effects):
        found = _CHECKS[effect.op](query, effect) if effect.op in _CHECKS else None
        yield from [found] if found else ()
    yield from (_own_folder(query, *one) for one in query.once(_split_folders).items())


def _effects(query: Query) -> dict[FileEffect, paths.Parts]:
    """Those of the ranks, as against those of a parent that spawns them."""
    found = (one for one in query.facts(FileEffect) if ranks.runs_in_each_rank(query, one.point))
    return {one: parts for one in found if (parts := paths.parts_of(one.file))[:5] != tuple("/dev/")}


def _report(
    fact: Fact, message: str, symptom: str, suggestion: Suggestion, *trace: Step, effect: Effect = "crash"
) -> Finding:
    site, steps = fact.point.site, [*trace] or diagnostics.call_steps(fact.point)
    return diagnostics.finding(
        MANUAL, site, DDP, message=message, symptom=symptom, trace=steps, suggestion=suggestion, effect=effect
    )


def _between(query: Query, first: Fact | None, last: Fact) -> list[Fact]:
    order = query.once(ranks.order)
    return query.trace.facts[order[first] + 1 if first else 0 : order[last]]


def _may_wait(fact: Fact) -> bool:
    is_forward = isinstance(fact, Forward) and fact.through_wrapper
    return is_forward or isinstance(fact, MaySync) or ranks.is_collective(fact) or ranks.is_backward(fact)


def _is_caught(effect: FileEffect) -> bool:
    errors = (_ERRORS.get(effect.op, "OSError"), "OSError", "IOError", "error")
    return any(
        catches(handler, error) and not isinstance(handler.body[0], ast.Raise)
        for frame, block in effect.point.tries
        if frame is effect.point.frame or len(block.body) == 1
        for handler in block.handlers
        for error in errors
    )


# Every rank at one path


def _races(query: Query, effect: FileEffect) -> bool:
    """Whether every rank does this, at once, to one path."""
    point, file = effect.point, effect.file
    if effect not in query.once(_effects) or ranks.ranks_at(query, point) != DDP:
        return False
    if paths.holds_the_rank(file) or any(_differs(query, name) for name in paths.own_names(file)):
        return bool(query.exempt(point, "each rank may have a path of its own"))
    # A folder outside any loop, or a checkpoint, is one for the whole run. Other paths must show that they are.
    is_checkpoint = any(saved.point.node is point.node for saved in query.facts(Saved))
    if not (is_checkpoint or (effect.op is FileOp.MAKE and not point.loops) or paths.is_fixed(file)):
        return bool(query.exempt(point, "the path may come of the rank's own share of the work"))
    if _is_caught(effect) or _takes_turns(query, effect):
        return bool(query.exempt(point, "a handler deals with the error, or the ranks take turns"))
    return ranks.reached_by(query, point, DDP) and not exemptions.may_be_guarded_by_caller(query, point)


def _differs(query: Query, name: Object) -> bool:
    if not isinstance(name, OwnName):
        return True
    made = next((one for one in query.facts(NameMade) if one.name is name), None)
    return name.variation is not Variation.SECONDS and (made is None or ranks.runs_in_each_rank(query, made.point))


def _takes_turns(query: Query, effect: FileEffect) -> bool:
    """Under a lock; or the other ranks have been held at a barrier, which the first has yet to come to."""
    for frame, node in effect.point.stack():
        blocks = (above for above in frame.module.ancestors(node) if isinstance(above, ast.With))
        if any(guesses.is_a_lock(last_name(item.context_expr)) for block in blocks for item in block.items):
            return True
    calls = filter(ranks.is_collective, _between(query, None, effect))
    sides = [ranks.ranks_at(query, call.point) for call in calls]
    return sides.count(OTHER_RANK) > sides.count(MAIN_RANK)


def _make(query: Query, effect: FileEffect) -> Finding | None:
    if not _races(query, effect):
        return None
    parts, is_tested = paths.parts_of(effect.file), _is_under_a_test(effect)
    for earlier in _between(query, None, effect) if is_tested else ():
        if isinstance(earlier, FileEffect) and earlier.op in (FileOp.MAKE, FileOp.ENSURE):
            made = paths.parts_of(earlier.file)
            is_shared = ranks.ranks_at(query, earlier.point) == DDP or any(
                map(_may_wait, _between(query, earlier, effect))
            )
            if is_shared and (made == parts or made[: len(parts) + 1] == (*parts, "/")):
                query.exempt(effect.point, "the folder has been made by then")
                return None
    symptom = "FileExistsError, on a rank that comes second" + ", now and then" * is_tested
    return _report(effect, "every rank makes this folder", symptom, _tolerate(effect.point.site, is_tested))


def _is_under_a_test(effect: FileEffect) -> bool:
    """Whether it runs only if the same path was found missing."""
    module, call = effect.point.site
    assert isinstance(call, ast.Call)
    path = call.args[0] if module.dotted(call.func) and call.args else call.func
    path = path.value if path is call.func and isinstance(path, ast.Attribute) else path
    for test, answer in exemptions.tests_above(module, call):
        operands = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) and answer else [test]
        for operand in operands:
            match operand, answer:
                case (ast.UnaryOp(ast.Not(), ast.Call() as asked), True) | (ast.Call() as asked, False):
                    about = asked.args[0] if asked.args else getattr(asked.func, "value", asked)
                    if guesses.asks_about_files(module.name_of(asked)) and ast.dump(about) == ast.dump(path):
                        return True
    return False


def _tolerate(site: Site, is_tested: bool) -> Suggestion:
    module, call = site
    assert isinstance(call, ast.Call)
    given = next((word.value for word in call.keywords if word.arg == "exist_ok"), None)
    edits = editing.edits_in(module, AddArgument(span_of(call), "exist_ok=True"))
    if len(call.args) > 2 or {word.arg for word in call.keywords} & {"path", "dir_fd"}:
        return None, "Let it accept a folder that exists, with `os.makedirs(..., exist_ok=True)`."
    if given:
        edits = editing.rewrite(Site(module, given), "True")
    elif module.dotted(call.func) == "os.mkdir":
        makedirs, imports = editing.imported(module, "os", "makedirs")
        edits += imports + editing.rewrite(Site(module, call.func), makedirs)
    advice = "Make it with `exist_ok=True`."
    if is_tested:
        return editing.fix_of("safe", edits), f"{advice} Another rank can come between the test and the call."
    return editing.fix_of("unsafe", edits), f"{advice} Check that the error is not there to protect an earlier run."


def _delete(query: Query, effect: FileEffect) -> Finding | None:
    if not _races(query, effect):
        return None
    symptom = "FileNotFoundError on a rank that comes second, or the loss of what another rank has just written there"
    advice = "Do this on the first rank alone, and call `barrier()` on every rank before the path is used again."
    return _report(effect, "every rank removes this path", symptom, (None, advice))


def _write(query: Query, effect: FileEffect) -> Finding | None:
    if ranks.ranks_at(query, effect.point) == MAIN_RANK:
        return _writer_on_each_node(query, effect)
    if not _races(query, effect) or any(one.op is FileOp.DELETE for one in _at_the_same_place(query, effect)):
        return None
    symptom = "the ranks write over each other, which can leave the file torn, without an error"
    edits = _write_once(query, effect)
    advice = "Write it on the first rank alone. Check that no rank needs it before the next collective."
    suggestion = editing.fix_of("unsafe", edits) if edits else None, advice
    return _report(effect, "every rank writes this file", symptom, suggestion, effect="silent")


def _at_the_same_place(query: Query, effect: FileEffect) -> list[FileEffect]:
    return [one for one in query.facts(FileEffect) if one.point.node is effect.point.node]


def _write_once(query: Query, effect: FileEffect) -> list[FileEdit] | None:
    """The rank test, and what the other ranks then need to find the file: its name, and a barrier before they read."""
    point = effect.point
    statement = point.module.statement_of(point.node)
    lines = statement.body if isinstance(statement, ast.With) else [statement]
    if not all(isinstance(line, ast.Expr) for line in lines) or not ranks.has_group(query, effect):
        return None
    loss = effects.lost_with(query, point, statement, meant=[point.node, *filter(None, map(value_of, lines))])
    if effects.shared_work(point, statement) or (loss and loss.does_harm) or _may_gather(query, point.site, statement):
        return None
    edits: list[list[FileEdit] | None] = [collectives.on_first_rank(query, effect)]
    for read in (one for one in query.once(_effects) if effect in _unfinished_writes(query, one)):
        copy = next((one for one in _at_the_same_place(query, read) if one.op is FileOp.WRITE), None)
        edits.append(_write_once(query, copy) if copy and _races(query, copy) else _wait(query, read))
    split = query.once(_split_folders)
    edits += [_broadcast(query, made) for made in split if made.name in paths.own_names(effect.file)]
    return None if None in edits else [edit for some in edits for edit in some or ()]


def _may_gather(query: Query, site: Site, statement: ast.stmt) -> bool:
    """Of a sharded model or optimizer, `state_dict()` is a collective."""
    names = ("FullyShardedDataParallel", "fully_shard", "deepspeed", "fsdp_plugin")
    asks = any("state_dict" in name for name in site.module.references(statement).called)
    return asks and any(any(query.program.find(name)) for name in names)


def _writer_on_each_node(query: Query, effect: FileEffect) -> Finding | None:
    """Only a file that the writer goes on to copy or move: many programs that test the local rank run on one node."""
    parts, point = query.once(_effects)[effect], effect.point
    uses = (one for one, other in query.once(_effects).items() if other == parts and one.op is not FileOp.WRITE)
    later = [one for one in uses if query.once(ranks.order)[one] > query.once(ranks.order)[effect]]
    copy = next(
        (one for one in later if len(_at_the_same_place(query, one)) > 1 and one.point.frame is point.frame), None
    )
    if not copy or query.trace.workers or not nodes.is_per_node(query, point) or paths.holds_the_rank(effect.file):
        return None
    names = [
        str(one.value) if isinstance(one, Const) else getattr(one, "label", "")
        for one in paths.ingredients(effect.file)
    ]
    if any(map(guesses.is_on_the_nodes_own_disk, names)) or not ranks.reached_by(query, point, MAIN_RANK):
        return None
    found = _report(
        effect,
        "the first rank of every node writes this file",
        "on a shared disk the nodes write over each other, and one may copy a file that another has half written",
        (None, "Test the global rank, `dist.get_rank() == 0`, unless each node has a disk of its own."),
        *([step(point.rank_branch, "this tests the rank within the node")] if point.rank_branch else []),
        step(copy.point.site, "the file is used here"),
        effect="silent",
    )
    return replace(found, options=("on several nodes",))


# One rank reads what another writes


def _unfinished_writes(query: Query, read: FileEffect) -> list[FileEffect]:
    """The writes of other ranks that may be under way when a path is read."""
    found: list[FileEffect] = []
    logic, known = query.logic, query.once(_effects)
    for fact in reversed(_between(query, None, read)) if read.op is FileOp.READ else ():
        if _may_wait(fact) and logic.meet(logic.in_world(fact.point.path, DDP), read.point.path):
            break
        if not (isinstance(fact, FileEffect) and fact.op is FileOp.WRITE and fact in known):
            continue
        writers, is_same = ranks.ranks_at(query, fact.point), known[fact] == known[read]
        if ranks.entry_of(query, fact.point) is not ranks.entry_of(query, read.point) or _is_caught(read):
            continue
        if writers == DDP and is_same:
            reader, writer = (MAIN_RANK, OTHER_RANK) if _races(query, fact) else (0, 0)
        elif writers == MAIN_RANK and is_same and not _takes_turns(query, read):
            reader, writer = OTHER_RANK, MAIN_RANK
        else:
            is_part = writers == DDP and paths.may_be_the_same(known[fact], known[read])
            reader, writer = (MAIN_RANK, OTHER_RANK) if is_part else (0, 0)
        if reader and ranks.reached_by(query, read.point, reader, logic.in_world(fact.point.path, writer)):
            found.append(fact)
    return found


def _read(query: Query, read: FileEffect) -> Finding | None:
    writes = _unfinished_writes(query, read)
    if not writes or any(one.op is not FileOp.READ and _races(query, one) for one in _at_the_same_place(query, read)):
        return None
    edits, advice = _wait(query, read), "Call `barrier()` on every rank, between the write and this read."
    return _report(
        read,
        "this reads a file that another rank may still be writing",
        "FileNotFoundError, an error from a half-written file, or the file's earlier content",
        (editing.fix_of("unsafe", edits), f"{advice} Check that every rank gets here.") if edits else (None, advice),
        step(writes[0].point.site, "the file is written here"),
    )


def _wait(query: Query, read: FileEffect) -> list[FileEdit] | None:
    point, logic = read.point, query.logic
    statement = point.module.statement_of(point.node)
    # A test of the file, made before the barrier, may go either way.
    is_tested = any(guesses.asks_about_files(logic.atoms[i].label.strip()) for i in logic.support(point.path))
    if is_tested or isinstance(statement, ast.If | ast.While) or not ranks.can_communicate(query, point):
        return None
    return collectives.barrier_before(query, read) if ranks.has_group(query, read) else None


# A folder that each rank names for itself


def _split_folders(query: Query) -> dict[NameMade, tuple[FileEffect, FileEffect]]:
    """The names that differ between ranks which share files under them, each with such a write and read."""
    found, known = {}, query.once(_effects)
    names = {effect: paths.own_names(effect.file) for effect in known}
    for made in query.facts(NameMade):
        uses = [effect for effect in known if made.name in names[effect]]
        pairs = ((a, b) for a in uses if a.op is FileOp.WRITE for b in uses if b.op is FileOp.READ)
        pair = next((pair for pair in pairs if _is_handed_over(query, made, *pair)), None)
        if pair and _is_each_ranks_own(query, made, pair[1]):
            found[made] = pair
    return found


def _is_handed_over(query: Query, made: NameMade, write: FileEffect, read: FileEffect) -> bool:
    writers, known = ranks.ranks_at(query, write.point), query.once(_effects)
    if writers == MAIN_RANK:
        return known[write] == known[read] and ranks.reached_by(query, read.point, OTHER_RANK)
    if paths.holds_the_rank(write.file):
        return not paths.holds_the_rank(read.file) and ranks.reached_by(query, read.point, MAIN_RANK)
    return known[write] == known[read] and made.name.variation is Variation.SECONDS and _races(query, write)


def _is_each_ranks_own(query: Query, made: NameMade, read: FileEffect) -> bool:
    variation, point = made.name.variation, made.point
    if variation is Variation.PROCESS or not ranks.runs_in_each_rank(query, point):
        return False
    known = {call.point.node for call in query.facts(GroupCall)}
    for fact in _between(query, made, read):
        if isinstance(fact, GroupCall) and ("broadcast" in fact.name or fact.name.endswith("_object")):
            return bool(query.exempt(point, "a later call may send the name to the other ranks"))
        is_unknown = isinstance(fact, MaySync) and fact.point.node not in known
        if is_unknown and guesses.may_communicate(last_name(fact.point.node)):
            return bool(query.exempt(point, "a later call may send the name to the other ranks"))
    modules = query.program.modules_with("seed") if variation is Variation.SEEDED else ()
    is_seeded = any(guesses.is_about_seeds(name) for one in modules for name in one.references(one.tree).called)
    return not is_seeded and ranks.reached_by(query, point, DDP)


def _own_folder(query: Query, made: NameMade, pair: tuple[FileEffect, FileEffect]) -> Finding:
    edits, (write, read) = _broadcast(query, made), pair
    is_time = made.name.variation in (Variation.SECONDS, Variation.INSTANT)
    advice = "Broadcast the first rank's name, once the process group has started."
    return _report(
        made,
        f"each rank names a shared path by its own {'clock' if is_time else 'random choice'}",
        "the ranks use different paths, so one does not find what another wrote",
        (editing.fix_of("unsafe", edits), f"{advice} Check that every rank gets here.") if edits else (None, advice),
        step(write.point.site, "a file is written there"),
        step(read.point.site, "and it is looked for here"),
    )


def _broadcast(query: Query, made: NameMade) -> list[FileEdit] | None:
    is_text = made.name.variation is not Variation.TEMPORARY and not made.point.loops
    if not (is_text and ranks.has_group(query, made) and ranks.can_communicate(query, made.point)):
        return None
    return collectives.through(collectives.FROM_FIRST_RANK, made.point.site)[1]


_CHECKS = {FileOp.MAKE: _make, FileOp.DELETE: _delete, FileOp.WRITE: _write, FileOp.READ: _read}
