"""Following tensors from a forward pass to a backward pass, by the marks that they carry."""

from __future__ import annotations

import ast
import re
from functools import cache

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import Effect, Forward, Sink, Use
from ddpfix.flow.domain.values import (
    NO_TAINTS,
    Case,
    Function,
    Object,
    Taint,
    TaintKind,
    Value,
    Wrapped,
    cases_of,
    computed,
    from_inner_model,
    inner_models,
    unknown,
    wrappers_of,
)
from ddpfix.flow.domain.worlds import NEVER
from ddpfix.flow.interp import calls
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import method_effects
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


def sink(state: RootState, node: ast.AST, effect: Effect, taints: frozenset[Taint]) -> None:
    if (taints and from_inner_model(taints)) or effect in (Effect.BACKWARD, Effect.STEP):
        state.record(Sink(state.point(node), effect, taints))


def note_match(state: RootState, node: ast.AST, name: Value, pattern: Value) -> None:
    """Something was compared with a name, or searched for it."""
    if any(taint.kind is TaintKind.NAMES for taint in name.taints):
        sink(state, node, Effect.MATCH, pattern.taints)


def note_call(state: RootState, name: str, receiver: Value | None, arguments: Arguments) -> None:
    """Judge by its name what a call that is not followed does to the marked values in it."""
    taints = arguments.taints | receiver.taints if receiver else arguments.taints
    if name == "step":
        if not re.search(r"(sched|lr_)\w*\.step", state.frame.module.lines_of(arguments.node)):
            sink(state, arguments.node, Effect.STEP, taints)
    elif _trains(name):
        sink(state, arguments.node, Effect.BACKWARD, taints)
    elif not taints:
        return
    elif name in ("startswith", "get") and receiver and (first := arguments.get(0)):
        note_match(state, arguments.node, *((first, receiver) if name == "get" else (receiver, first)))
    elif _FREEZES.search(name):
        sink(state, arguments.node, Effect.FREEZE, taints)
    elif _DRAWS.search(name):
        sink(state, arguments.node, Effect.CHANGE, taints)
    elif name == "load_state_dict" or (name.endswith("_") and not name.startswith(("_", "clip_grad"))):
        sink(state, arguments.node, Effect.OVERWRITE, receiver.taints if receiver else taints)
    elif _CHANGES.search(name):
        sink(state, arguments.node, Effect.CHANGE, receiver.taints if receiver else taints)
    elif is_for_its_effect(state, name, arguments) and name not in _PLAIN_METHODS | {"append", "extend"}:
        called = {taint.node for taint in arguments.taints if taint.kind is TaintKind.CALLED}
        sink(state, arguments.node, Effect.ESCAPE, frozenset(taint for taint in taints if taint.node in called))


@cache
def _trains(name: str) -> bool:
    return bool(_TRAINS.search(name))


def is_for_its_effect(state: RootState, name: str, arguments: Arguments) -> bool:
    """Whether a call's result is thrown away, and it does more than tell or keep a record."""
    return arguments.node is state.discarded and not _ONLY_TELLS.search(name)


def result_taints(state: RootState, name: str, callee: Value | None, arguments: Arguments) -> frozenset[Taint]:
    """The marks on what an unknown call returns. `callee` is the thing called, or the method's receiver."""
    if name in DETACHED:
        return NO_TAINTS
    taints = callee.taints if callee else NO_TAINTS
    if state.grad and name not in _PLAIN_METHODS and from_inner_model(taints):
        taints |= {Taint(TaintKind.CALLED, taint.node) for taint in taints if taint.kind is TaintKind.READ}
    return taints | (arguments.taints if name else computed(*arguments).taints | arguments.star_taints)


def from_inside(state: RootState, use: Use | None, arguments: Arguments | None = None) -> Object | None:
    """What a use would give had it reached the model inside its wrapper; None if the wrapper is not in its way."""
    if use is None or not any(state.frame.has_probed or state.can(case.when) for case, _ in use.blocked):
        return None
    node = use.point.node
    taints = {Taint(TaintKind.READ, node), *(arguments.taints if arguments else ())}
    if arguments is not None and state.grad:
        taints.add(Taint(TaintKind.CALLED, node))
    state.inner_reads.add(node)
    return unknown(use.name, frozenset(taints))


def detached(value: Value, name: str) -> Object:
    """What is left of a value's marks without its graph. `.data` still shares the weights' memory."""
    return unknown(name, frozenset(taint for taint in value.taints if taint.kind is TaintKind.READ and name == "data"))


def is_model(value: Value) -> bool:
    return any(isinstance(bare, Object) and bare.is_model for bare in inner_models(value))


def forward(state: RootState, model: Value, arguments: Arguments) -> Value:
    """Call a model, wrapped or not."""
    taints = {*computed(*arguments).taints, *arguments.star_taints}
    for case in cases_of(model):
        if not state.can(case.when):
            continue
        wrapper = next((wrapper for wrapper in wrappers_of(case.value) if wrapper.spec.syncs_gradients), None)
        if wrapper:
            state.record(Forward(state.point(arguments.node), model, wrapper, case, through_wrapper=True))
            taints |= {Taint(TaintKind.FORWARD, None, bare) for bare in _objects(wrapper) if state.grad}
        else:
            taints |= bypass(state, model, case, arguments.node)
    for bare in dict.fromkeys(_objects(model)):
        if bare.cls and isinstance(method := bare.cls.member("forward"), Function):
            taints |= computed(calls.call_function(state, method, arguments.after(bare), bare)).taints
    return unknown("output", frozenset(taints))


def bypass(state: RootState, model: Value, case: Case, node: ast.AST, method: str = "forward") -> frozenset[Taint]:
    """Note a call that runs a model past the DDP wrapper that it has."""
    taints = NO_TAINTS
    for bare in _objects(case.value):
        if not state.grad or any(frame.receiver is bare for frame, _ in state.point(node).stack()):
            continue
        if method != "forward" and not (method_effects.runs_layers(bare.cls, method) if bare.cls else _is_step(method)):
            continue
        for wrapper in bare.wraps:
            when = state.logic.both(case.when, wrapper.created_under)
            if wrapper.spec.syncs_gradients and not wrapper.is_undone and state.logic.both(state.path, when) != NEVER:
                state.record(
                    Forward(state.point(node), model, wrapper, Case(when, bare, case.provenance), through_wrapper=False)
                )
                taints |= {Taint(TaintKind.BYPASS, node, bare)}
    return taints


def _is_step(method: str) -> bool:
    return method in ("training_step", "train_step", "forward_train")


def parameters(model: Value, method: str) -> Value:
    taints = frozenset(Taint(TaintKind.PARAMETERS, None, bare) for bare in _objects(model))
    return unknown("parameters", taints | model.taints | names_taints(model, method))


def names_taints(model: Value, method: str) -> frozenset[Taint]:
    is_prefixed = method.startswith("named_") and any(wrapper.spec.is_parallel for wrapper in wrappers_of(model))
    return frozenset({Taint(TaintKind.NAMES)}) if is_prefixed else NO_TAINTS


def _objects(model: Value) -> list[Object]:
    return [bare for bare in inner_models(model) if isinstance(bare, Object) and not isinstance(bare, Wrapped)]
