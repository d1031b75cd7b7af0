"""Running a library's functions and classes as the code outside the project might."""

from __future__ import annotations

import ast
import re

from ddpfix.flow import budgets, calls, gradients, wrapping
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class, decorators_of
from ddpfix.flow.facts import Effect
from ddpfix.flow.frames import Frame
from ddpfix.flow.modules import Module, last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import NONE, Function, Object, Value, Weight
from ddpfix.libraries.schema import TrainerBase

_SETS_UP = re.compile(
    r"_*((run_)?set_?up|build|init|prepare|configure|connect|create|register|before_(train|run)$|on_\w+_(start|begin)$)"
)
_WORKS = re.compile(
    r"train|fit|eval|test|val|step|run|save|forward|predict|sample|log|infer|epoch|iter|loss|optimi|^on_|^after_|call"
)


def is_relevant(run: Run, module: Module, node: ast.AST) -> bool:
    """Whether a function or a class is worth running by itself."""
    relevance = run.relevance
    is_trainer = isinstance(node, ast.ClassDef) and any("Trainer" in last_name(base) for base in node.bases)
    is_wanted = any(text in module.lines_of(node) for text in relevance.wanted)
    return is_trainer or is_wanted or relevance.extends_a_maker(node) or relevance.reaches(module, node)


def is_due(run: Run, function: Function) -> bool:
    return function.node not in run.visited and is_relevant(run, function.module, function.node)


def run_function(run: Run, function: Function, *given: Value) -> None:
    run.frame, run.first_effort = Frame(function.module), budgets.effort(run)
    arguments = Arguments(function.node, list(given), is_open=True)
    result = calls.enter_root(run, function, arguments, given[0] if given and function.owner else None)
    base = function.owner.meaning if function.owner else None
    if isinstance(base, TrainerBase) and function.name == base.loss_hook:
        for effect in (Effect.BACKWARD, Effect.STEP):
            gradients.sink(run, function.node, effect, result.marks)


def run_class(run: Run, cls: Class) -> None:
    """Build an instance from unknown arguments, and run its methods on it."""
    methods = _entries(run, cls)
    if not methods:
        return
    instance = calls.blank_instance(run, cls, cls.node)
    constructor = cls.member("__init__") or cls.member("__post_init__")
    if isinstance(constructor, Function):
        run_function(run, constructor, instance)
    for method in methods:
        if method is not constructor and (method.name in _hooks_of(cls) or _matters_to(run, instance, cls, method)):
            # Each meets the object as it was set up: we do not know the order in which they are called.
            journal, ruled_out, wraps = len(run.journal), run.ruled_out, len(run.wraps)
            run_function(run, method, *_first_arguments(run, instance, cls, method))
            if not _SETS_UP.match(method.name):
                run.undo(journal)
                run.ruled_out = ruled_out
                for wrapper in run.wraps[wraps:]:
                    wrapper.is_undone = True
    run.visited.update(method.node for method in cls.methods() if is_due(run, method))


def _entries(run: Run, cls: Class) -> list[Function]:
    """The methods that outside code would call, and that set the object up or lead to something unseen."""
    relevance, hooks = run.relevance, _hooks_of(cls)
    methods = [method for method in cls.methods() if method.name != "__init_subclass__"]
    unseen = {
        method.name
        for method in methods
        if method.node not in run.visited
        if method.name in hooks or is_due(run, method) or relevance.touches_cargo(cls, method)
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


def _matters_to(run: Run, instance: Object, cls: Class, method: Function) -> bool:
    if is_due(run, method):
        return True
    if _SETS_UP.match(method.name):
        return bool(instance.hot) or run.relevance.reaches(method.module, method.node)
    cargo = {name for name in instance.hot if instance.fields.get(name, NONE).weight is Weight.CARGO}
    return not cargo.isdisjoint(run.relevance.words_with_callees(cls, method))


def _first_arguments(run: Run, instance: Object, cls: Class, method: Function) -> list[Value]:
    decorators = decorators_of(method)
    if isinstance(cls.meaning, TrainerBase) and method.name in cls.meaning.hooks:
        run.frame = Frame(method.module)
        model = Object("model")
        if not cls.stores("model"):
            run.replace(instance, "model", model)
        return [instance, wrapping.spread(run, cls.meaning.preparer, "Trainer", model, method.node)]
    return [] if "staticmethod" in decorators else [cls if "classmethod" in decorators else instance]
