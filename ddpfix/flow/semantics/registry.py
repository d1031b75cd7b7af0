"""Calls that leave the project, carried out as `ddpfix.libraries` describes them."""

from __future__ import annotations

from ddpfix import libraries
from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import GroupCall, Spawn
from ddpfix.flow.domain.values import (
    FALSE,
    NONE,
    TRUE,
    Case,
    Const,
    Container,
    External,
    Guarded,
    Kind,
    Object,
    Partial,
    StateDict,
    TupleClass,
    Value,
    Wrapped,
    computed,
    is_none,
    possible,
    text_of,
    unknown,
)
from ddpfix.flow.domain.worlds import ALWAYS, DDP, DP, FIRST_PROCESS, NEVER, ONE_PROCESS, SINGLE, Cond
from ddpfix.flow.interp import builtin, calls, containers, operators
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import unknown_calls
from ddpfix.flow.semantics.python import parsers
from ddpfix.flow.semantics.torch import checkpoints, launch, loaders, wrapping
from ddpfix.libraries import torch
from ddpfix.libraries.schema import LIBRARY_OBJECTS, LoaderFactory, Preparer, Role, Wrapper

_LARGEST_START = 40
_ENDED = "the group was destroyed"
_GROUP_ROLES = (Role.GROUP_RANK, Role.GROUP_SIZE, Role.COLLECTIVE, Role.OPTIONAL_COLLECTIVE, Role.NEEDS_GROUP)


def knows(dotted: str) -> bool:
    return libraries.meaning_of(dotted) is not None


def named(state: RootState, dotted: str) -> Value:
    """The value of a dotted name outside the project."""
    if libraries.is_property(dotted) and isinstance(role := libraries.meaning_of(dotted), Role):
        return _answer(state, role) or unknown()
    if dotted == "typing.TYPE_CHECKING":
        return FALSE
    name = dotted.rpartition(".")[2]
    if name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):
        return launch.named(state, name)
    return External(dotted)


def _answer(state: RootState, role: Role) -> Value | None:
    """What a question about the launch gives."""
    if role in (Role.RANK, Role.GROUP_RANK):
        return launch.rank(state)
    if role in (Role.WORLD_SIZE, Role.GROUP_SIZE):
        return launch.world_size(state)
    if role is Role.GPU_COUNT:
        return launch.gpu_count(state)
    if role is Role.IS_MAIN:
        return state.flag(FIRST_PROCESS)
    if role is Role.IS_DISTRIBUTED:
        return state.flag(state.logic.without(DDP, operators.truth(state, state.environment.fields.get(_ENDED, FALSE))))
    if role is Role.ENVIRON:
        state.environment.kind = Kind.ENVIRON
        return state.environment
    return TRUE if role is Role.IS_AVAILABLE else None


def call(state: RootState, dotted: str, arguments: Arguments) -> Value:
    package, _, name = dotted.rpartition(".")
    if package == "builtins":
        return builtin.call(state, name, arguments)
    if dotted == "builtins.object.__setattr__":
        return builtin.call(state, "setattr", arguments)
    if package == "os.environ" and name == "get":
        dotted = "os.getenv"
    meaning = torch.DDP if dotted in state.codebase.project.config.wrappers else libraries.meaning_of(dotted)
    if isinstance(meaning, Wrapper):
        return wrapping.construct(state, meaning, arguments)
    if isinstance(meaning, Preparer):
        return wrapping.prepare(state, meaning, dotted, arguments)
    if isinstance(meaning, LoaderFactory):
        loaders.note_params(state, arguments.keywords.get(meaning.keyword), arguments)
    if isinstance(meaning, Role):
        if meaning in _GROUP_ROLES:
            _note_group_call(state, meaning, name, arguments)
        found = (
            _answer(state, meaning) or _on_processes(state, meaning, arguments) or _on_models(state, meaning, arguments)
        )
        found = found or _on_data(state, meaning, dotted, arguments) or _plumbing(state, meaning, dotted, arguments)
        if found:
            return found
    if meaning is None and state.logic.worlds[state.path] == DDP and guesses.STARTS_A_GROUP.search(f"{name}("):
        return _start(state, DDP, arguments)
    if dotted == "typing.cast" and len(arguments.positional) == 2:
        return arguments.positional[1]
    result = unknown_calls.call(state, name, arguments)
    if type(result) is Object and result.site and result.site.node is arguments.node:
        result.maker = dotted
        if name.islower() and dotted.startswith(("torch.", "numpy.", "math.")) and ".utils." not in dotted:
            result.taints = computed(result).taints
            result.is_option = package not in ("torch", "numpy") or name.startswith(("is_", "get_", "device"))
            if not result.is_option:
                result.predicates[None] = NEVER  # a tensor
        if meaning is Role.OPAQUE_WRAPPER:
            result.kind = Kind.OPAQUE_WRAPPER
    return result


def _note_group_call(state: RootState, role: Role, name: str, arguments: Arguments) -> None:
    group = arguments.get(None, "group", "process_group", "no_dist")
    if group is None and name in ("barrier", "get_rank", "get_world_size"):
        group = arguments.get(0)
    given = (value for value in arguments.positional[1:] if isinstance(value, Object))
    group = group or next((value for value in given if "group" in value.label.lower()), None)
    is_world = group is None or is_none(group) or (isinstance(group, External) and group.dotted.endswith("WORLD"))
    state.record(GroupCall(state.point(arguments.node), role, name, on_subgroup=not is_world or arguments.is_open))
    if name == "destroy_process_group" and is_world and not arguments.positional and not state.loops:
        state.write(state.environment, _ENDED, TRUE, lambda: FALSE)
    if name.endswith("_object_list") and (shared := arguments.get(0, "object_list")):
        same_everywhere = unknown()
        for received in possible(shared):
            if isinstance(received, Container):
                received.fields.clear()
                received.rest, received.closed = same_everywhere, False
    if role is not Role.OPTIONAL_COLLECTIVE:
        for error in ("RuntimeError", "ValueError", "AssertionError"):  # which one depends on torch's version
            if state.fail(ONE_PROCESS, error):
                break


def _on_processes(state: RootState, role: Role, arguments: Arguments) -> Value | None:
    if role is Role.START_GROUP:
        return _start(state, ALWAYS, arguments)
    if role is Role.JOIN_LAUNCH:
        return _start(state, DDP, arguments)
    if role is Role.SPAWN and (worker := arguments.get(0, "fn")):
        if text_of(arguments.get(5, "start_method")) != "fork":
            state.record(Spawn(state.point(arguments.node)))
        count = arguments.get(2, "nprocs")
        is_alone = count is None or (isinstance(count, Const) and count.value == 1)
        return _run_worker(
            state, worker, [launch.ZERO if is_alone else launch.rank(state)], arguments.get(1, "args"), arguments
        )
    if role is Role.START_METHOD:
        context = Object(text_of(arguments.get(0, "method")) or "")
        context.kind = Kind.PROCESS
        state.replace(state.environment, "start method", Const(context.label))
        return context
    if role is Role.PROCESS:
        return _process(state, text_of(state.environment.fields.get("start method")) or "", arguments)
    if role is Role.EXIT:
        return builtin.call(state, "exit", arguments)
    return None


def _start(state: RootState, worlds: Cond, arguments: Arguments) -> Value:
    logic, path = state.logic, state.path
    state.replace(state.environment, _ENDED, FALSE)
    if not logic.worlds[path] & DDP:
        # Under `if not is_initialized():`, which we take to be false in a distributed launch from the outset.
        path = logic.either(logic.in_world(path, SINGLE), logic.in_world(path, DP))
    if state.fail(ONE_PROCESS, "ValueError", is_foreseen=True):
        worlds = DDP
    state.rule_out(worlds & ONE_PROCESS)
    started = logic.either(state.trace.started, logic.both(path, worlds))
    state.trace.started = started if logic.is_small(started, _LARGEST_START) else logic.either(DDP, state.guess())
    state.trace.starts.append(state.site(arguments.node))
    return unknown()


def _run_worker(
    state: RootState, worker: Value, first: list[Value], given: Value | None, arguments: Arguments
) -> Value:
    rest = containers.items_of(state, given).exact if given else []
    calls.call(state, worker, Arguments(arguments.node, [*first, *(rest or [])], is_open=rest is None))
    return unknown()


def _process(state: RootState, start_method: str, arguments: Arguments) -> Value:
    made = Object(start_method)
    made.kind = Kind.PROCESS
    made.fields.update(arguments.keywords)
    return made


def call_process_method(state: RootState, process: Object, name: str, arguments: Arguments) -> Value:
    """A method of a process, or of the context that makes them. The label is the start method."""
    if name == "Process":
        return _process(state, process.label, arguments)
    if name in ("start", "Pool") and process.label in ("spawn", "forkserver"):
        state.record(Spawn(state.point(arguments.node)))
    if name == "start" and (worker := process.fields.get("target")):
        return _run_worker(state, worker, [], process.fields.get("args"), arguments)
    return unknown()


def _on_models(state: RootState, role: Role, arguments: Arguments) -> Value | None:
    if role in (Role.NO_GRAD, Role.ENABLE_GRAD, Role.SET_GRAD):
        mode = Object()
        given = arguments.get(0, "mode") or TRUE
        is_off = isinstance(given, Const) and bool(given.value) == (role is Role.NO_GRAD)
        mode.kind, mode.fields["enabled"] = Kind.GRAD_MODE, FALSE if is_off and role is not Role.ENABLE_GRAD else TRUE
        return mode
    if role in (Role.SAVE, Role.LOAD):
        return checkpoints.save(state, arguments) if role is Role.SAVE else checkpoints.load(state, arguments)
    first = arguments.get(0, "model", "module", "models")
    if first is None:
        return None
    if role is Role.SAME_PAIR and (optimizer := arguments.get(1, "optimizers")) and not is_none(optimizer):
        return containers.sequence(state, [first, optimizer])
    if role in (Role.SAME_MODEL, Role.SAME_PAIR):
        return first
    if role is Role.UNWRAP:
        return wrapping.unwrap(state, first)
    if role is Role.BARE_WEIGHTS:
        return StateDict(wrapping.unwrap(state, first), state.site(arguments.node))
    if role is not Role.COPY:
        return None
    copy = _copy(state, first, {})
    if isinstance(copy, Object):
        for name, value in arguments.keywords.items():
            state.replace(copy, name, value)  # as `dataclasses.replace` does
    return state.passing(copy, arguments.node, "copied")


def _copy(state: RootState, value: Value, copies: dict[Object, Object]) -> Value:
    if isinstance(value, Guarded):
        return state.choose(Case(case.when, _copy(state, case.value, copies), case.provenance) for case in value.cases)
    if isinstance(value, Container):
        return containers.copy(state, value)
    if not isinstance(value, Object):
        return value
    if value not in copies:
        made = copies[value] = object.__new__(type(value))
        vars(made).update(vars(value), fields=dict(value.fields), wraps=(), holder=None, copy_of=value)
        made.fields.pop("module", None)
        made.copied_at = len(state.trace.facts)
        if isinstance(made, Wrapped):
            made.inner = _copy(state, made.inner, copies)
        else:
            made.created_under = state.path
    return copies[value]


def _on_data(state: RootState, role: Role, dotted: str, arguments: Arguments) -> Value | None:
    if role in loaders.KINDS:
        made = Object(dotted.rpartition(".")[2])
        made.maker, made.created_under = dotted, state.path
        return loaders.construct(state, role, made, arguments)
    if role is Role.SAME_ITEMS:
        bar = Object(dotted.rpartition(".")[2])
        bar.site = state.site(arguments.node)
        if items := arguments.get(0, "iterable"):
            bar.inner_items, bar.relevance, bar.taints = (items,), items.relevance, items.taints
        return bar
    return None


def _plumbing(state: RootState, role: Role, dotted: str, arguments: Arguments) -> Value | None:
    if role is Role.LAUNCHING_OBJECT:
        state.trace.joined = state.site(arguments.node)
    if role in LIBRARY_OBJECTS:
        return launch.library_object(dotted)
    if role is Role.PARSER:
        return parsers.parser()
    if role is Role.PARTIAL and arguments.positional and not arguments.is_open:
        return Partial(arguments.positional[0], tuple(arguments.positional[1:]), arguments.keywords)
    if role is Role.GETENV and (name := text_of(arguments.get(0, "key"))):
        return launch.variable(state, name, arguments.get(1, "default") or NONE)
    if role is Role.TUPLE_CLASS and (names := arguments.get(1, "field_names")):
        listed = map(text_of, containers.items_of(state, names).exact or [names])
        return TupleClass(tuple(" ".join(filter(None, listed)).replace(",", " ").split()))
    if role is Role.DICT:
        return builtin.call(state, "dict", arguments)
    if role is Role.NAMESPACE:
        made = Object("args")
        made.kind, made.created_under = Kind.INSTANCE, state.path
        for name, value in arguments.keywords.items():
            state.replace(made, name, value)
        return made
    return None
