"""Running a library's functions and classes as the code outside the project might."""

from __future__ import annotations

import ast
import re

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class, decorators_of
from ddpfix.flow.domain.facts import Effect
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import NONE, Function, Object, Relevance, Value
from ddpfix.flow.index.modules import Module
from ddpfix.flow.index.syntax import last_name
from ddpfix.flow.interp import call_policy, calls
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import autograd, wrapping
from ddpfix.libraries.schema import TrainerBase

_SETS_UP = re.compile(
    r"_*((run_)?set_?up|build|init|prepare|configure|connect|create|register|before_(train|run)$|on_\w+_(start|begin)$)"
)
_WORKS = re.compile(
    r"train|fit|eval|test|val|step|run|save|forward|predict|sample|log|infer|epoch|iter|loss|optimi|^on_|^after_|call"
)


def is_relevant(state: RootState, module: Module, node: ast.AST) -> bool:
    """Whether a function or a class is worth running by itself."""
    relevance = state.index
    is_trainer = isinstance(node, ast.ClassDef) and any("Trainer" in last_name(base) for base in node.bases)
    is_wanted = any(text in module.lines_of(node) for text in relevance.wanted)
    return is_trainer or is_wanted or relevance.extends_a_maker(node) or relevance.reaches(module, node)


def is_due(state: RootState, function: Function) -> bool:
    return function.node not in state.visited and is_relevant(state, function.module, function.node)


def run_function(state: RootState, function: Function, *given: Value) -> None:
    state.frame, state.first_effort = Frame(function.module), call_policy.effort(state)
    arguments = Arguments(function.node, list(given), is_open=True)
    result = calls.enter_root(state, function, arguments, given[0] if given and function.owner else None)
    base = function.owner.meaning if function.owner else None
    if isinstance(base, TrainerBase) and function.name == base.loss_hook:
        for effect in (Effect.BACKWARD, Effect.STEP):
            autograd.sink(state, function.node, effect, result.taints)


def run_class(state: RootState, cls: Class) -> None:
    """Build an instance from unknown arguments, and run its methods on it."""
    methods = _entries(state, cls)
    if not methods:
        return
    instance = calls.blank_instance(state, cls, cls.node)
    constructor = cls.member("__init__") or cls.member("__post_init__")
    if isinstance(constructor, Function):
        run_function(state, constructor, instance)
    for method in methods:
        if method is not constructor and (method.name in _hooks_of(cls) or _matters_to(state, instance, cls, method)):
            # Each meets the object as it was set up: we do not know the order in which they are called.
            journal, ruled_out, wraps = len(state.journal), state.ruled_out, len(state.wraps)
            run_function(state, method, *_first_arguments(state, instance, cls, method))
            if not _SETS_UP.match(method.name):
                state.undo(journal)
                state.ruled_out = ruled_out
                for wrapper in state.wraps[wraps:]:
                    wrapper.is_undone = True
    state.visited.update(method.node for method in cls.methods() if is_due(state, method))


def _entries(state: RootState, cls: Class) -> list[Function]:
    """The methods that outside code would call, and that set the object up or lead to something unseen."""
    relevance, hooks = state.index, _hooks_of(cls)
    methods = [method for method in cls.methods() if method.name != "__init_subclass__"]
    unseen = {
        method.name
        for method in methods
        if method.node not in state.visited
        if method.name in hooks or is_due(state, method) or relevance.reads_tracked_field(cls, method)
    }
    if not unseen or wrapping.wrapper_of(cls):
        return []
    called_inside = {name for method in methods for name in relevance.uses_of_self(method)}
    found = [
        method
        for method in methods
        if method.name not in called_inside or method.name in ("__init__", "train", "fit", *hooks)
        if _SETS_UP.match(method.name) or not unseen.isdisjoint(relevance.words_with_callees(cls, method))
    ]
    return sorted(found, key=_turn)


def _turn(method: Function) -> int:
    """When a method is called: the work after the set-up, and what we know nothing about before it."""
    return 1 if _SETS_UP.match(method.name) else 2 if _WORKS.search(method.name) else 0


def _hooks_of(cls: Class) -> tuple[str, ...]:
    return cls.meaning.hooks if isinstance(cls.meaning, TrainerBase) else ()


def _matters_to(state: RootState, instance: Object, cls: Class, method: Function) -> bool:
    if is_due(state, method):
        return True
    if _SETS_UP.match(method.name):
        return bool(instance.tracked_fields) or state.index.reaches(method.module, method.node)
    tracked = {
        name for name in instance.tracked_fields if instance.fields.get(name, NONE).relevance is Relevance.TRACKED
    }
    return not tracked.isdisjoint(state.index.words_with_callees(cls, method))


def _first_arguments(state: RootState, instance: Object, cls: Class, method: Function) -> list[Value]:
    decorators = decorators_of(method)
    if isinstance(cls.meaning, TrainerBase) and method.name in cls.meaning.hooks:
        state.frame = Frame(method.module)
        model = Object("model")
        if not cls.stores("model"):
            state.replace(instance, "model", model)
        return [instance, wrapping.wrap_per_launch(state, cls.meaning.preparer, "Trainer", model, method.node)]
    return [] if "staticmethod" in decorators else [cls if "classmethod" in decorators else instance]
