"""Calls that leave the project, carried out as `ddpfix.libraries` describes them."""

from __future__ import annotations

from ddpfix import libraries
from ddpfix.flow import (
    builtin,
    calls,
    checkpoints,
    containers,
    loaders,
    naming,
    operators,
    options,
    outside,
    unknowns,
    wrapping,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.conditions import ALWAYS, DDP, DP, FIRST_PROCESS, NEVER, ONE_PROCESS, SINGLE, Cond
from ddpfix.flow.facts import GroupCall, Spawn
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    FALSE,
    NONE,
    TRUE,
    Alt,
    Choice,
    Const,
    Container,
    External,
    Kind,
    Object,
    Partial,
    TupleClass,
    Value,
    Weights,
    Wrapped,
    computed,
    data,
    is_none,
    possible,
    text_of,
)
from ddpfix.libraries import torch
from ddpfix.libraries.schema import SERVICES, LoaderFactory, Preparer, Role, Wrapper

_LARGEST_START = 40
_ENDED = "the group was destroyed"
_GROUP_ROLES = (Role.GROUP_RANK, Role.GROUP_SIZE, Role.COLLECTIVE, Role.OPTIONAL_COLLECTIVE, Role.NEEDS_GROUP)


def knows(dotted: str) -> bool:
    return libraries.meaning_of(dotted) is not None


def named(run: Run, dotted: str) -> Value:
    """The value of a dotted name outside the project."""
    if libraries.is_property(dotted) and isinstance(role := libraries.meaning_of(dotted), Role):
        return _answer(run, role) or data()
    if dotted == "typing.TYPE_CHECKING":
        return FALSE
    name = dotted.rpartition(".")[2]
    if name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        return outside.unknown(run, name)
    return External(dotted)


def _answer(run: Run, role: Role) -> Value | None:
    """What a question about the launch gives."""
    if role in (Role.RANK, Role.GROUP_RANK):
        return outside.rank(run)
    if role in (Role.WORLD_SIZE, Role.GROUP_SIZE):
        return outside.world_size(run)
    if role is Role.GPU_COUNT:
        return outside.gpu_count(run)
    if role is Role.IS_MAIN:
        return run.flag(FIRST_PROCESS)
    if role is Role.IS_DISTRIBUTED:
        return run.flag(run.logic.without(DDP, operators.truth(run, run.environment.fields.get(_ENDED, FALSE))))
    if role is Role.ENVIRON:
        run.environment.kind = Kind.ENVIRON
        return run.environment
    return TRUE if role is Role.IS_AVAILABLE else None


def call(run: Run, dotted: str, arguments: Arguments) -> Value:
    package, _, name = dotted.rpartition(".")
    if package == "builtins":
        return builtin.call(run, name, arguments)
    if dotted == "builtins.object.__setattr__":
        return builtin.call(run, "setattr", arguments)
    if package == "os.environ" and name == "get":
        dotted = "os.getenv"
    meaning = torch.DDP if dotted in run.codebase.project.config.wrappers else libraries.meaning_of(dotted)
    if isinstance(meaning, Wrapper):
        return wrapping.construct(run, meaning, arguments)
    if isinstance(meaning, Preparer):
        return wrapping.prepare(run, meaning, dotted, arguments)
    if isinstance(meaning, LoaderFactory):
        loaders.note_params(run, arguments.keywords.get(meaning.keyword), arguments)
    if isinstance(meaning, Role):
        if meaning in _GROUP_ROLES:
            _note_group_call(run, meaning, name, arguments)
        found = _answer(run, meaning) or _on_processes(run, meaning, arguments) or _on_models(run, meaning, arguments)
        found = found or _on_data(run, meaning, dotted, arguments) or _plumbing(run, meaning, dotted, arguments)
        if found:
            return found
    if meaning is None and run.logic.worlds[run.path] == DDP and naming.STARTS_A_GROUP.search(f"{name}("):
        return _start(run, DDP, arguments)
    if dotted == "typing.cast" and len(arguments.positional) == 2:
        return arguments.positional[1]
    result = unknowns.call(run, name, arguments)
    if type(result) is Object and result.site and result.site.node is arguments.node:
        result.maker = dotted
        if name.islower() and dotted.startswith(("torch.", "numpy.", "math.")) and ".utils." not in dotted:
            result.marks = computed(result).marks
            result.is_option = package not in ("torch", "numpy") or name.startswith(("is_", "get_", "device"))
            if not result.is_option:
                result.answers[None] = NEVER  # a tensor
        if meaning is Role.LEAVE_ALONE:
            result.kind = Kind.LEFT_ALONE
    return result


def _note_group_call(run: Run, role: Role, name: str, arguments: Arguments) -> None:
    group = arguments.get(None, "group", "process_group", "no_dist")
    if group is None and name in ("barrier", "get_rank", "get_world_size"):
        group = arguments.get(0)
    given = (value for value in arguments.positional[1:] if isinstance(value, Object))
    group = group or next((value for value in given if "group" in value.label.lower()), None)
    is_world = group is None or is_none(group) or (isinstance(group, External) and group.dotted.endswith("WORLD"))
    run.record(GroupCall(run.place(arguments.node), role, name, on_subgroup=not is_world or arguments.is_open))
    if name == "destroy_process_group" and is_world and not arguments.positional and not run.loops:
        run.write(run.environment, _ENDED, TRUE, lambda: FALSE)
    if name.endswith("_object_list") and (shared := arguments.get(0, "object_list")):
        same_everywhere = data()
        for received in possible(shared):
            if isinstance(received, Container):
                received.fields.clear()
                received.rest, received.closed = same_everywhere, False
    if role is not Role.OPTIONAL_COLLECTIVE:
        for error in ("RuntimeError", "ValueError", "AssertionError"):  # which one depends on torch's version
            if run.fail(ONE_PROCESS, error):
                break


def _on_processes(run: Run, role: Role, arguments: Arguments) -> Value | None:
    if role is Role.START_GROUP:
        return _start(run, ALWAYS, arguments)
    if role is Role.JOIN_LAUNCH:
        return _start(run, DDP, arguments)
    if role is Role.SPAWN and (worker := arguments.get(0, "fn")):
        if text_of(arguments.get(5, "start_method")) != "fork":
            run.record(Spawn(run.place(arguments.node)))
        count = arguments.get(2, "nprocs")
        is_alone = count is None or (isinstance(count, Const) and count.value == 1)
        return _run_worker(
            run, worker, [outside.ZERO if is_alone else outside.rank(run)], arguments.get(1, "args"), arguments
        )
    if role is Role.START_METHOD:
        context = Object(text_of(arguments.get(0, "method")) or "")
        context.kind = Kind.PROCESS
        run.replace(run.environment, "start method", Const(context.label))
        return context
    if role is Role.PROCESS:
        return _process(run, text_of(run.environment.fields.get("start method")) or "", arguments)
    if role is Role.EXIT:
        return builtin.call(run, "exit", arguments)
    return None


def _start(run: Run, worlds: Cond, arguments: Arguments) -> Value:
    logic, path = run.logic, run.path
    run.replace(run.environment, _ENDED, FALSE)
    if not logic.worlds[path] & DDP:
        # Under `if not is_initialized():`, which we take to be false in a distributed launch from the outset.
        path = logic.either(logic.in_world(path, SINGLE), logic.in_world(path, DP))
    if run.fail(ONE_PROCESS, "ValueError", is_foreseen=True):
        worlds = DDP
    run.rule_out(worlds & ONE_PROCESS)
    started = logic.either(run.episode.started, logic.both(path, worlds))
    run.episode.started = started if logic.is_small(started, _LARGEST_START) else logic.either(DDP, run.guess())
    run.episode.starts.append(run.site(arguments.node))
    return data()


def _run_worker(run: Run, worker: Value, first: list[Value], given: Value | None, arguments: Arguments) -> Value:
    rest = containers.items_of(run, given).exact if given else []
    calls.call(run, worker, Arguments(arguments.node, [*first, *(rest or [])], is_open=rest is None))
    return data()


def _process(run: Run, start_method: str, arguments: Arguments) -> Value:
    made = Object(start_method)
    made.kind = Kind.PROCESS
    made.fields.update(arguments.keywords)
    return made


def call_process_method(run: Run, process: Object, name: str, arguments: Arguments) -> Value:
    """A method of a process, or of the context that makes them. The label is the start method."""
    if name == "Process":
        return _process(run, process.label, arguments)
    if name in ("start", "Pool") and process.label in ("spawn", "forkserver"):
        run.record(Spawn(run.place(arguments.node)))
    if name == "start" and (worker := process.fields.get("target")):
        return _run_worker(run, worker, [], process.fields.get("args"), arguments)
    return data()


def _on_models(run: Run, role: Role, arguments: Arguments) -> Value | None:
    if role in (Role.NO_GRAD, Role.ENABLE_GRAD, Role.SET_GRAD):
        mode = Object()
        given = arguments.get(0, "mode") or TRUE
        is_off = isinstance(given, Const) and bool(given.value) == (role is Role.NO_GRAD)
        mode.kind, mode.fields["enabled"] = Kind.GRAD_MODE, FALSE if is_off and role is not Role.ENABLE_GRAD else TRUE
        return mode
    if role in (Role.SAVE, Role.LOAD):
        return checkpoints.save(run, arguments) if role is Role.SAVE else checkpoints.load(run, arguments)
    first = arguments.get(0, "model", "module", "models")
    if first is None:
        return None
    if role is Role.SAME_PAIR and (optimizer := arguments.get(1, "optimizers")) and not is_none(optimizer):
        return containers.sequence(run, [first, optimizer])
    if role in (Role.SAME_MODEL, Role.SAME_PAIR):
        return first
    if role is Role.UNWRAP:
        return wrapping.unwrap(run, first)
    if role is Role.BARE_WEIGHTS:
        return Weights(wrapping.unwrap(run, first), run.site(arguments.node))
    if role is not Role.COPY:
        return None
    copy = _copy(run, first, {})
    if isinstance(copy, Object):
        for name, value in arguments.keywords.items():
            run.replace(copy, name, value)  # as `dataclasses.replace` does
    return run.passing(copy, arguments.node, "copied")


def _copy(run: Run, value: Value, copies: dict[Object, Object]) -> Value:
    if isinstance(value, Choice):
        return run.choose(Alt(alt.when, _copy(run, alt.value, copies), alt.trail) for alt in value.alts)
    if isinstance(value, Container):
        return containers.copy(run, value)
    if not isinstance(value, Object):
        return value
    if value not in copies:
        made = copies[value] = object.__new__(type(value))
        vars(made).update(vars(value), fields=dict(value.fields), wraps=(), holder=None, copy_of=value)
        made.fields.pop("module", None)
        made.copied_at = len(run.episode.facts)
        if isinstance(made, Wrapped):
            made.inner = _copy(run, made.inner, copies)
        else:
            made.born = run.path
    return copies[value]


def _on_data(run: Run, role: Role, dotted: str, arguments: Arguments) -> Value | None:
    if role in loaders.KINDS:
        made = Object(dotted.rpartition(".")[2])
        made.maker, made.born = dotted, run.path
        return loaders.construct(run, role, made, arguments)
    if role is Role.SAME_ITEMS:
        bar = Object(dotted.rpartition(".")[2])
        bar.site = run.site(arguments.node)
        if items := arguments.get(0, "iterable"):
            bar.inner_items, bar.weight, bar.marks = (items,), items.weight, items.marks
        return bar
    return None


def _plumbing(run: Run, role: Role, dotted: str, arguments: Arguments) -> Value | None:
    if role is Role.JOINING_SERVICE:
        run.episode.joined = run.site(arguments.node)
    if role in SERVICES:
        return outside.service(dotted)
    if role is Role.PARSER:
        return options.parser()
    if role is Role.PARTIAL and arguments.positional and not arguments.is_open:
        return Partial(arguments.positional[0], tuple(arguments.positional[1:]), arguments.keywords)
    if role is Role.GETENV and (name := text_of(arguments.get(0, "key"))):
        return outside.variable(run, name, arguments.get(1, "default") or NONE)
    if role is Role.TUPLE_CLASS and (names := arguments.get(1, "field_names")):
        listed = map(text_of, containers.items_of(run, names).exact or [names])
        return TupleClass(tuple(" ".join(filter(None, listed)).replace(",", " ").split()))
    if role is Role.DICT:
        return builtin.call(run, "dict", arguments)
    if role is Role.NAMESPACE:
        made = Object("args")
        made.kind, made.born = Kind.INSTANCE, run.path
        for name, value in arguments.keywords.items():
            run.replace(made, name, value)
        return made
    return None
