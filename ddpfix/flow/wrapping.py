"""Wrapping a model, and what a wrapper answers when it is asked."""

from __future__ import annotations

import ast
import re
from functools import cache

from ddpfix import libraries
from ddpfix.flow import containers, loaders, naming
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import ALWAYS, DDP, DP, NEVER, ONE_PROCESS, Cond
from ddpfix.flow.facts import GroupCall
from ddpfix.flow.modules import last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    FALSE,
    Alt,
    Choice,
    Const,
    External,
    Kind,
    Object,
    Value,
    Weight,
    Wrapped,
    alts_of,
    cores,
    data,
    possible,
    text_of,
)
from ddpfix.libraries.schema import Preparer, Role, Wrapper
from ddpfix.libraries.torch import COMPILED, MODULE_NAMES

_PROTOCOLS = ("__getitem__", "__len__", "__iter__")
_MODEL_WORDS = re.compile(r"model|net|coder|transformer|generator|discr|critic|policy|backbone|student|vae|wrapper")
_NOT_MODEL_WORDS = re.compile(r"optim|(^|_)opt(_|$)|sched|load|(^|_)dl(_|$)|data|iter|scaler|tokeni[sz]er")
_DICT_CLASSES = re.compile(r"[Dd]ict|[BM]unch|Box$")
_LOOKS_DEEPER = re.compile(r"module\.module|while |unwrap")
_PATCHED = re.compile(rb"^\s*[\w.]*(DataParallel|DDP)\.__getattr__ =", re.MULTILINE)
_SHARDING = re.compile(r"shard|fsdp|zero|pipe|engine|tensor|criterion|loss", re.IGNORECASE)


def construct(run: Run, wrapper: Wrapper, arguments: Arguments, cls: Class | None = None) -> Value:
    """Call a wrapper's class."""
    model = arguments.get(0, "module", "model")
    if model is None:
        return data()
    if wrapper.kind == "compiled" and not any(isinstance(core, Object) for core in cores(model)):
        return model
    if wrapper.kind == "ddp":
        run.rule_out(ONE_PROCESS)
        for alt in alts_of(model):
            if isinstance(alt.value, Wrapped) and alt.value.wrapper.kind == "dp" and run.logic.support(alt.value.born):
                run.rule_out(alt.when)  # the option for DataParallel, such as `n_gpu`, is taken to be off under DDP
        if "process_group" not in arguments.keywords:  # its constructor broadcasts the weights
            run.record(GroupCall(run.place(arguments.node), Role.OPTIONAL_COLLECTIVE, wrapper.name, arguments.is_open))
    made = wrap(run, wrapper, model, arguments.node, run.path)
    made.cls = cls
    is_patched = any(
        _PATCHED.search(run.codebase.project.raw(path)) for path in run.codebase.containing(".__getattr__ =")
    )
    made.takes_any_name = is_patched or (cls is not None and _answers_unseen_names(cls))
    if (broadcasts := arguments.keywords.get("broadcast_buffers")) or arguments.is_open:
        made.broadcasts_buffers = isinstance(broadcasts, Const) and bool(broadcasts.value)
    return run.choose([Alt(ALWAYS, made)])


def wrap(run: Run, wrapper: Wrapper, model: Value, node: ast.AST, when: Cond) -> Wrapped:
    made = Wrapped(wrapper, model, run.site(node), when)
    run.wraps.append(made)
    if run.frame.function:
        run.have_wrapped.add(run.frame.function.node)
    for core in cores(model):
        if isinstance(core, Object) and core.kind is not Kind.LEFT_ALONE:
            core.is_model = True
            if wrapper.kind != "compiled":
                core.wraps += (made,)
                core.weight = Weight.CARGO
    return made


def _answers_unseen_names(cls: Class) -> bool:
    """Whether it takes names that we cannot see, or looks them up past a second wrapper."""
    return any(
        own.module.words(own.node) & {"setattr", "__dict__", "__setattr__"}
        or ("__getattr__" in own.members and _LOOKS_DEEPER.search(own.module.lines_of(own.members["__getattr__"])))
        for own in cls.lineage
    )


def wrapper_of(cls: Value) -> Wrapper | None:
    """The wrapper that a class is, or derives from."""
    if isinstance(cls, Class):
        return cls.meaning if isinstance(cls.meaning, Wrapper) else _home_made(cls)
    meaning = libraries.meaning_of(cls.dotted) if isinstance(cls, External) else None
    return meaning if isinstance(meaning, Wrapper) else None


def _home_made(cls: Class) -> Wrapper | None:
    """A module that keeps its argument as `self.module`, and is there to spread it over devices."""
    stores = cls.stores("module")
    if not stores or not cls.is_module or _SHARDING.search(cls.label):
        return None
    if not all(isinstance(value := vars(store)["value"], ast.Name | ast.Call) and value for _, store in stores):
        return None
    words = frozenset().union(*(own.module.words(own.node) for own in cls.lineage))
    name = naming.pieces(cls.label)
    if words & {"all_reduce", "all_reduce_coalesced", "broadcast"} or name & {"distributed", "ddp"}:
        return _home_made_wrapper(cls.label, is_distributed=True)
    return _home_made_wrapper(cls.label, is_distributed=False) if {"data", "parallel"} <= name else None


@cache
def _home_made_wrapper(name: str, is_distributed: bool) -> Wrapper:
    return Wrapper(name, "ddp" if is_distributed else "dp")


def prepare(run: Run, preparer: Preparer, dotted: str, arguments: Arguments) -> Value:
    """Call a function that wraps models as the launch requires, and returns what it was given."""
    for keyword in preparer.opt_outs:
        given = arguments.keywords.get(keyword, FALSE)
        if given is not FALSE and text_of(given) != "ddp" and not (isinstance(given, Const) and given.value is False):
            return data()
    if not preparer.takes_anything:
        model = arguments.get(0, "model")
        return spread(run, preparer, dotted, model, arguments.node) if model else data()
    if not arguments.positional:
        return data()
    results, first = [], arguments.positional[0]
    has_optimizer = any("opt" in last_name(expression) for expression, _ in arguments.written[1:])
    for value in arguments.positional:
        if _is_model(value, last_name(arguments.expression_of(value)), leads=value is first and has_optimizer):
            results.append(spread(run, preparer, dotted, value, arguments.node))
        else:
            results.append(loaders.prepared(value))
    if len(results) == 1 and not arguments.is_open:
        return results[0]
    made = containers.sequence(run, results)
    made.closed = not arguments.is_open
    return made


def spread(run: Run, preparer: Preparer, dotted: str, model: Value, node: ast.AST) -> Value:
    logic = run.logic
    # What is None, frozen or wrapped already comes back as it is.
    plain = run.where(model, lambda option: ALWAYS if _can_be_spread(option) else NEVER)
    alts, untouched = [], ALWAYS
    for worlds, wrapper in ((DDP, preparer.ddp), (DP, preparer.dp)):
        when = logic.both(plain, worlds)
        if wrapper and run.can(when):
            inner = run.choose(alt for alt in alts_of(model) if _can_be_spread(alt.value))
            made = wrap(run, wrapper, inner, node, logic.both(run.path, when))
            made.prepared_by = dotted
            alts.append(Alt(when, made))
            untouched = logic.without(untouched, when)
    return run.choose([*alts, Alt(untouched, model)])


def _can_be_spread(value: Value) -> bool:
    if isinstance(value, Wrapped):
        return value.wrapper.kind == "compiled" and all(map(_can_be_spread, possible(value.inner)))
    return type(value) is Object and not value.is_frozen and value.kind in (Kind.UNKNOWN, Kind.INSTANCE)


def _is_model(value: Value, name: str, leads: bool) -> bool:
    """Whether an argument of `prepare` is a model. One that `leads` stands first, before an optimizer."""
    found = [core for core in cores(value) if type(core) is Object]
    if any(core.is_model or (core.cls and core.cls.is_module) or core.maker.startswith("torch.nn.") for core in found):
        return True
    if any(core.was_indexed or _DICT_CLASSES.search(core.label) for core in found):
        return False
    if any(core.cls and core.cls.is_fully_known for core in found) or _NOT_MODEL_WORDS.search(name.lower()):
        return False
    names = [name, *(core.label for core in found)]
    return leads or any(
        _MODEL_WORDS.search(one.lower()) or "parameters" in core.fields for one in names for core in found
    )


def unwrap(run: Run, value: Value) -> Value:
    """Take the parallel wrappers off, as a library's own helper does."""
    return run.choose(
        Alt(alt.when, unwrap(run, alt.value.inner)) if isinstance(alt.value, Wrapped) else alt for alt in alts_of(value)
    )


def owns(wrapped: Wrapped, name: str) -> bool:
    """Whether the wrapper itself answers to a name."""
    if name in MODULE_NAMES or wrapped.wrapper.has(name) or (wrapped.cls is not None and wrapped.cls.has(name)):
        return True
    return name.startswith("__") and name.endswith("__") and name not in _PROTOCOLS


def forwards(wrapped: Wrapped, name: str) -> bool:
    if wrapped.wrapper.kind == "compiled":
        return True
    return wrapped.cls is not None and wrapped.cls.defines("__getattr__") and name not in _PROTOCOLS


def lacking(run: Run, wrapped: Wrapped, name: str) -> Wrapped | None:
    """The layer at which looking a name up fails, if one does."""
    if name in wrapped.fields or wrapped.takes_any_name or owns(wrapped, name):
        return None
    if wrapped.prepared_by and name == COMPILED.inner:
        return None  # told to compile, `prepare` does so outside the wrapper
    if not forwards(wrapped, name):
        return wrapped
    inside = (option for option in possible(wrapped.inner) if isinstance(option, Wrapped))
    return next(filter(None, (lacking(run, option, name) for option in inside)), None)


def where_lacking(run: Run, value: Value, name: str) -> Cond:
    """Where a value is a wrapper without this name."""

    def test(option: Value) -> Cond:
        if not isinstance(option, Wrapped) or not (layer := lacking(run, option, name)):
            return NEVER
        return option.born if layer is option else where_lacking(run, option.inner, name)

    return run.where(value, test)


def lacks(run: Run, value: Value, name: str) -> Cond:
    """Where a model certainly lacks one of a wrapper's names, such as `module`."""
    if isinstance(value, Choice):
        return run.where(value, lambda option: lacks(run, option, name))
    if isinstance(value, Wrapped):
        if name in value.fields or value.takes_any_name or owns(value, name):
            return NEVER
        return lacks(run, value.inner, name) if forwards(value, name) else ALWAYS
    if not isinstance(value, Object) or (value.cls and (value.cls.has(name) or value.cls.defines("__getattr__"))):
        return NEVER
    if name in value.hot or not (value.is_model or (value.cls and value.cls.is_module and value.cls.is_fully_known)):
        return NEVER
    return run.logic.negate(value.answers.get("is wrapped", NEVER))
