"""Running a library's functions and classes as the code outside the project might."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection

from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import Effect
from ddpfix.flow.domain.objects import Class, Frame, Function, Object
from ddpfix.flow.domain.values import NONE, Relevance, Value
from ddpfix.flow.index.modules import Location, Module, Site
from ddpfix.flow.index.symbols import Store
from ddpfix.flow.interp import call_policy, calls
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import autograd, wrapping
from ddpfix.libraries.schema import TrainerBase

IsDue = Callable[[Function], bool]


def due_methods(state: RootState, cls: Class, is_due: IsDue) -> list[Function]:
    """The methods that should be run, by some root or by `run_class`."""
    tracked = {
        name
        for own in cls.lineage
        for name, stores in own.own_stores.items()
        if any(_may_store_tracked(state, own.module, store) for store in stores)
    }
    hooks, methods = _hooks_of(cls), _methods(cls)
    return [m for m in methods if m.name in hooks or not tracked.isdisjoint(m.references.names) or is_due(m)]


def _may_store_tracked(state: RootState, module: Module, store: Store) -> bool:
    index = state.index
    is_call = isinstance(store.value, ast.Call | ast.IfExp)
    return index.is_marked(Site(module, store.method)) or (is_call and index.reaches(Site(module, store.value)))


def _methods(cls: Class) -> list[Function]:
    return [] if wrapping.wrapper_of(cls) else [m for m in cls.methods() if m.name != "__init_subclass__"]


def run_function(state: RootState, function: Function, *given: Value) -> None:
    arguments = Arguments(function.node, list(given), is_open=True)
    result = calls.enter_root(state, function, arguments, given[0] if given and function.owner else None)
    base = function.owner.meaning if function.owner else None
    if isinstance(base, TrainerBase) and function.name == base.loss_hook:
        for effect in (Effect.BACKWARD, Effect.STEP):
            autograd.sink(state, function.node, effect, result.taints)


def run_class(state: RootState, cls: Class, unseen: Collection[Location], is_due: IsDue) -> None:
    """Build an instance from unknown arguments, and run on it the methods that lead to the unseen ones."""

    def is_left(method: Function) -> bool:
        return method.definition.location in unseen and method.node not in state.visited and is_due(method)

    methods = _entries(state, cls, {method.name for method in cls.methods() if method.definition.location in unseen})
    if not methods:
        return
    instance = calls.blank_instance(state, cls, cls.node)
    constructor = cls.member("__init__") or cls.member("__post_init__")
    if isinstance(constructor, Function):
        run_function(state, constructor, instance)
    for method in (method for method in methods if method is not constructor):
        if method.name in _hooks_of(cls) or is_left(method) or _matters_to(state, instance, cls, method):
            # Each meets the object as it was set up: we do not know the order in which they are called.
            journal, ruled_out, wraps = len(state.journal), state.ruled_out, len(state.wraps)
            run_function(state, method, *_first_arguments(state, instance, cls, method))
            if not guesses.sets_up(method.name):
                state.undo(journal)
                state.ruled_out = ruled_out
                for wrapper in state.wraps[wraps:]:
                    wrapper.is_undone = True


def _entries(state: RootState, cls: Class, unseen: set[str]) -> list[Function]:
    """The methods that outside code would call, and that set the object up or lead to something unseen."""
    methods = _methods(cls)
    called_inside = {name for method in methods for name in method.references.of_self if name != method.name}
    found = [
        method
        for method in methods
        if method.name not in called_inside or method.name in ("__init__", "train", "fit", *_hooks_of(cls))
        if guesses.sets_up(method.name) or not unseen.isdisjoint(call_policy.self_closure(state, cls, method))
    ]
    return sorted(found, key=_turn)


def _turn(method: Function) -> int:
    """When a method is called: the work after the set-up, and what we know nothing about before it."""
    return 1 if guesses.sets_up(method.name) else 2 if guesses.does_the_work(method.name) else 0


def _hooks_of(cls: Class) -> tuple[str, ...]:
    return cls.meaning.hooks if isinstance(cls.meaning, TrainerBase) else ()


def _matters_to(state: RootState, instance: Object, cls: Class, method: Function) -> bool:
    if guesses.sets_up(method.name):
        return bool(instance.tracked_fields) or state.index.reaches(method.definition)
    tracked = {
        name for name in instance.tracked_fields if instance.fields.get(name, NONE).relevance is Relevance.TRACKED
    }
    return not tracked.isdisjoint(call_policy.self_closure(state, cls, method))


def _first_arguments(state: RootState, instance: Object, cls: Class, method: Function) -> list[Value]:
    if isinstance(cls.meaning, TrainerBase) and method.name in cls.meaning.hooks:
        state.frame = Frame(method.module)
        model = Object("model")
        if not cls.stores("model"):
            state.replace(instance, "model", model)
        return [instance, wrapping.wrap_per_launch(state, cls.meaning.preparer, "Trainer", model, method.node)]
    return [] if "staticmethod" in method.decorators else [cls if "classmethod" in method.decorators else instance]
