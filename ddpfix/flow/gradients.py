"""Following tensors from a forward pass to a backward pass, by the marks that they carry."""

from __future__ import annotations

import ast
import re
from functools import cache

from ddpfix.flow import calls, models
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.conditions import NEVER
from ddpfix.flow.facts import Effect, Forward, Sink, Use
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    NO_MARKS,
    Alt,
    Function,
    Mark,
    Object,
    Origin,
    Value,
    Wrapped,
    alts_of,
    computed,
    cores,
    data,
    from_inner_model,
    layers,
)
from ddpfix.libraries.schema import words
from ddpfix.libraries.torch import MODULE_NAMES

# Attributes and methods whose result is no part of any graph.
DETACHED = words("""
    data detach device dim dtype grad is_cuda item ndim numel numpy requires_grad shape size tolist
    format keys in_features out_features in_channels out_channels num_embeddings embedding_dim
""")
# Methods of tensors and containers: calling one does not run a layer.
_PLAIN_METHODS = (MODULE_NAMES - {"forward"}) | words("""
    abs add argmax clamp clamp_ clone contiguous copy copy_ exp expand flatten get index int items log long lower max
    mean min mul norm permute pow repeat reshape sigmoid softmax split sqrt square squeeze std sub sum t transpose
    unsqueeze values view
""")
_TRAINS = re.compile(r"backward|scale_loss|scaler$|^grad$|minimi[sz]e", re.IGNORECASE)
_FREEZES = re.compile(r"freeze|requires_grad|trainable")
_ONLY_TELLS = re.compile(
    r"log|info|debug|warn|print|write|save|dump|plot|show|update|^add_|^set_(descr|postfix)|clip_grad"
)
_DRAWS = re.compile(
    r"(normal|uniform|orthogonal|random|bernoulli|sparse)_$|reset_parameters|init_?weights|weights?_init"
)
_CHANGES = re.compile(
    r"^(add_module|append|apply|extend|insert|pop|register_(module|parameter)|set_submodule)$"
    r"|replace_|convert_|prune|quanti|lora|peft|adapter|parametri|_norm$(?<!grad_norm)|^reset|^resize|^fuse|^set_"
)


def sink(run: Run, node: ast.AST, effect: Effect, marks: frozenset[Mark]) -> None:
    if (marks and from_inner_model(marks)) or effect in (Effect.BACKWARD, Effect.STEP):
        run.record(Sink(run.place(node), effect, marks))


def note_match(run: Run, node: ast.AST, name: Value, pattern: Value) -> None:
    """Something was compared with a name, or searched for it."""
    if any(mark.origin is Origin.NAMES for mark in name.marks):
        sink(run, node, Effect.MATCH, pattern.marks)


def note_call(run: Run, name: str, receiver: Value | None, arguments: Arguments) -> None:
    """Judge by its name what a call that is not followed does to the marked values in it."""
    marks = arguments.marks | receiver.marks if receiver else arguments.marks
    if name == "step":
        if not re.search(r"(sched|lr_)\w*\.step", run.frame.module.lines_of(arguments.node)):
            sink(run, arguments.node, Effect.STEP, marks)
    elif _trains(name):
        sink(run, arguments.node, Effect.BACKWARD, marks)
    elif not marks:
        return
    elif name in ("startswith", "get") and receiver and (first := arguments.get(0)):
        note_match(run, arguments.node, *((first, receiver) if name == "get" else (receiver, first)))
    elif _FREEZES.search(name):
        sink(run, arguments.node, Effect.FREEZE, marks)
    elif _DRAWS.search(name):
        sink(run, arguments.node, Effect.CHANGE, marks)
    elif name == "load_state_dict" or (name.endswith("_") and not name.startswith(("_", "clip_grad"))):
        sink(run, arguments.node, Effect.OVERWRITE, receiver.marks if receiver else marks)
    elif _CHANGES.search(name):
        sink(run, arguments.node, Effect.CHANGE, receiver.marks if receiver else marks)
    elif is_for_its_effect(run, name, arguments) and name not in _PLAIN_METHODS | {"append", "extend"}:
        called = {mark.node for mark in arguments.marks if mark.origin is Origin.CALLED}
        sink(run, arguments.node, Effect.ESCAPE, frozenset(mark for mark in marks if mark.node in called))


@cache
def _trains(name: str) -> bool:
    return bool(_TRAINS.search(name))


def is_for_its_effect(run: Run, name: str, arguments: Arguments) -> bool:
    """Whether a call's result is thrown away, and it does more than tell or keep a record."""
    return arguments.node is run.discarded and not _ONLY_TELLS.search(name)


def result_marks(run: Run, name: str, callee: Value | None, arguments: Arguments) -> frozenset[Mark]:
    """The marks on what an unknown call returns. `callee` is the thing called, or the method's receiver."""
    if name in DETACHED:
        return NO_MARKS
    marks = callee.marks if callee else NO_MARKS
    if run.grad and name not in _PLAIN_METHODS and from_inner_model(marks):
        marks |= {Mark(Origin.CALLED, mark.node) for mark in marks if mark.origin is Origin.READ}
    return marks | (arguments.marks if name else computed(*arguments).marks | arguments.spilt)


def from_inside(run: Run, use: Use | None, arguments: Arguments | None = None) -> Object | None:
    """What a use would give had it reached the model inside its wrapper; None if the wrapper is not in its way."""
    if use is None or not any(run.frame.has_probed or run.can(alt.when) for alt, _ in use.blocked):
        return None
    node = use.place.node
    marks = {Mark(Origin.READ, node), *(arguments.marks if arguments else ())}
    if arguments is not None and run.grad:
        marks.add(Mark(Origin.CALLED, node))
    run.inner_reads.add(node)
    return data(use.name, frozenset(marks))


def detached(value: Value, name: str) -> Object:
    """What is left of a value's marks without its graph. `.data` still shares the weights' memory."""
    return data(name, frozenset(mark for mark in value.marks if mark.origin is Origin.READ and name == "data"))


def is_model(value: Value) -> bool:
    return any(isinstance(core, Object) and core.is_model for core in cores(value))


def forward(run: Run, model: Value, arguments: Arguments) -> Value:
    """Call a model, wrapped or not."""
    marks = {*computed(*arguments).marks, *arguments.spilt}
    for alt in alts_of(model):
        if not run.can(alt.when):
            continue
        wrapper = next((layer for layer in layers(alt.value) if layer.wrapper.kind == "ddp"), None)
        if wrapper:
            run.record(Forward(run.place(arguments.node), model, wrapper, alt, through_wrapper=True))
            marks |= {Mark(Origin.FORWARD, None, core) for core in _objects(wrapper) if run.grad}
        else:
            marks |= bypass(run, model, alt, arguments.node)
    for core in dict.fromkeys(_objects(model)):
        if core.cls and isinstance(method := core.cls.member("forward"), Function):
            marks |= computed(calls.call_function(run, method, arguments.after(core), core)).marks
    return data("output", frozenset(marks))


def bypass(run: Run, model: Value, alt: Alt, node: ast.AST, method: str = "forward") -> frozenset[Mark]:
    """Note a call that runs a model past the DDP wrapper that it has."""
    marks = NO_MARKS
    for core in _objects(alt.value):
        if not run.grad or any(frame.receiver is core for frame, _ in run.place(node).stack()):
            continue
        if method != "forward" and not (models.runs_layers(core.cls, method) if core.cls else _is_step(method)):
            continue
        for wrapper in core.wraps:
            when = run.logic.both(alt.when, wrapper.born)
            if wrapper.wrapper.kind == "ddp" and not wrapper.is_undone and run.logic.both(run.path, when) != NEVER:
                run.record(Forward(run.place(node), model, wrapper, Alt(when, core, alt.trail), through_wrapper=False))
                marks |= {Mark(Origin.BYPASS, node, core)}
    return marks


def _is_step(method: str) -> bool:
    return method in ("training_step", "train_step", "forward_train")


def parameters(model: Value, method: str) -> Value:
    marks = frozenset(Mark(Origin.PARAMETERS, None, core) for core in _objects(model))
    return data("parameters", marks | model.marks | names_marks(model, method))


def names_marks(model: Value, method: str) -> frozenset[Mark]:
    is_prefixed = method.startswith("named_") and any(layer.wrapper.kind != "compiled" for layer in layers(model))
    return frozenset({Mark(Origin.NAMES)}) if is_prefixed else NO_MARKS


def _objects(model: Value) -> list[Object]:
    return [core for core in cores(model) if isinstance(core, Object) and not isinstance(core, Wrapped)]
