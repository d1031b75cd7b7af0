"""Calling the project's functions and classes."""

from __future__ import annotations

import ast

from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class
from ddpfix.flow.domain.facts import Effect
from ddpfix.flow.domain.frames import Frame
from ddpfix.flow.domain.values import (
    Case,
    External,
    Function,
    Guarded,
    Kind,
    Object,
    Partial,
    Relevance,
    TupleClass,
    Value,
    is_none,
    unknown,
    wrappers_of,
)
from ddpfix.flow.domain.worlds import DDP, MAIN_RANK, NEVER
from ddpfix.flow.index.syntax import last_name
from ddpfix.flow.interp import call_policy, containers, decorators, dispatch, expressions, parameters, statements
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import registry, unknown_calls
from ddpfix.flow.semantics.torch import autograd, launch, loaders, wrapping
from ddpfix.libraries.schema import LIBRARY_OBJECTS, Role


def call(state: RootState, callee: Value, arguments: Arguments) -> Value:
    if isinstance(callee, External):
        return registry.call(state, callee.dotted, arguments)
    if isinstance(callee, Function):
        return call_function(state, callee, arguments)
    if isinstance(callee, Partial):
        arguments = arguments.after(*callee.positional, **callee.keywords)
        if isinstance(callee.function, Function) and callee.function.owner and callee.positional:
            return call_function(state, callee.function, arguments, callee.positional[0])
        return call(state, callee.function, arguments)
    if isinstance(callee, Class):
        return instantiate(state, callee, arguments)
    if autograd.is_model(callee):
        return autograd.forward(state, callee, arguments)
    if isinstance(callee, Guarded):
        return state.each(callee, lambda option: call(state, option, arguments))
    if isinstance(callee, TupleClass):
        return _named_tuple(state, callee, arguments)
    if not isinstance(callee, Object):
        return unknown()
    if callee.cls and isinstance(method := callee.cls.member("__call__") or callee.cls.member("forward"), Function):
        return call_function(state, method, arguments.after(callee), callee)
    return dispatch.call_object(state, callee, arguments) or unknown_calls.call(state, "", arguments, callee)


def blank_instance(state: RootState, cls: Class, node: ast.AST) -> Object:
    made = Object(cls.label)
    made.kind, made.cls, made.created_under, made.site = Kind.INSTANCE, cls, state.path, state.site(node)
    return made


def instantiate(state: RootState, cls: Class, arguments: Arguments) -> Value:
    if wrapper := wrapping.wrapper_of(cls):
        return wrapping.construct(state, wrapper, arguments, cls)
    made = blank_instance(state, cls, arguments.node)
    if cls.meaning is Role.OPAQUE_WRAPPER:
        made.kind = Kind.OPAQUE_WRAPPER
    elif cls.meaning in LIBRARY_OBJECTS:
        made.kind, made.maker = Kind.LIBRARY_OBJECT, cls.foreign_bases[0]
    constructor = cls.member("__init__")
    if cls.is_record and not (constructor and "__init__" in cls.members):
        _fill_record(state, made, cls, arguments)
        constructor, arguments = cls.member("__post_init__"), Arguments(arguments.node)
    if isinstance(constructor, Function):
        # A model's constructor is long, and its fields are judged from its source when they are needed.
        call_function(state, constructor, arguments.after(made), made, always=not cls.is_module)
    elif isinstance(cls.meaning, Role) and cls.meaning in loaders.KINDS:
        loaders.construct(state, cls.meaning, made, arguments)
    elif not cls.is_record:
        for name, value in arguments.keywords.items():
            state.replace(made, name, value)
    return made


def _named_tuple(state: RootState, cls: TupleClass, arguments: Arguments) -> Object:
    made = Object("tuple")
    made.kind, made.created_under, made.taints = Kind.INSTANCE, state.path, arguments.taints
    for index, name in enumerate(cls.names):
        state.replace(
            made, name, state.passing(arguments.get(index, name) or unknown(), arguments.node, f"stored in .{name}")
        )
        made.fields[index] = made.fields[name]
    return made


def _fill_record(state: RootState, made: Object, cls: Class, arguments: Arguments) -> None:
    annotated = (line for own in reversed(cls.lineage) for line in own.node.body if isinstance(line, ast.AnnAssign))
    for index, name in enumerate(dict.fromkeys(last_name(line.target) for line in annotated)):
        given = arguments.get(index, name)
        if given is None:  # a default is an option: a config class's are overridden from outside
            given = launch.by_name(state, name, cls.member(name)) or launch.named(state, name)
        state.replace(made, name, state.passing(given, arguments.node, f"stored in {cls.label}.{name}"))
        if "typing.NamedTuple" in cls.foreign_bases:
            made.fields[index] = made.fields[name]


def call_function(
    state: RootState, function: Function, arguments: Arguments, receiver: Value | None = None, *, always: bool = False
) -> Value:
    """Interpret a call if it matters. A method's `receiver` is among the arguments too."""
    if function.decorated is None:
        function.decorated = decorators.applied_to(state, function)
    if function.decorated is not function:
        return call(state, function.decorated, arguments)
    if not (always or state.index.matters(function, arguments, receiver) or _sets_up_one_rank(state, function)):
        _fill_fields(state, function, receiver)
        return _pass_over(state, function, arguments, receiver)
    shape = call_policy.shape_of(state, function, arguments)
    if shape in state.idle and not (state.trace.is_script and state.index.is_marked(function.module, function.node)):
        return _pass_over(state, function, arguments, receiver)
    if call_policy.is_spent(state, function, arguments, shape):
        autograd.sink(state, arguments.node, Effect.ESCAPE, arguments.taints)
        state.trace.skipped_modules.add(function.module)
        if state.grad and any(any(wrappers_of(value)) for value in arguments):
            state.unfollowed.add(function.node)
        _forget_fields(state, function, receiver)
        return _pass_over(state, function, arguments, receiver)
    before = call_policy.reading(state)
    result = enter(state, function, arguments, receiver)
    call_policy.charge(state, shape, before, arguments, result)
    return result


def _sets_up_one_rank(state: RootState, method: Function) -> bool:
    """Whether a method stores fields, and only the first rank calls it."""
    if method.owner is None or state.logic.worlds[state.path] & DDP != MAIN_RANK:
        return False
    return any(storing is method.node for stores in method.owner.own_stores.values() for storing, _ in stores)


def _fill_fields(state: RootState, method: Function, receiver: Value | None) -> None:
    """A method that does not matter is passed over. The fields that it sets are no longer None."""
    if isinstance(receiver, Object) and receiver.cls:
        for name in sorted(name for name in state.index.uses_of_self(method) if name in receiver.fields):
            if is_none(receiver.fields[name]) and any(store[0] is method.node for store in receiver.cls.stores(name)):
                state.write(receiver, name, unknown(name), unknown)


def _forget_fields(state: RootState, method: Function, receiver: Value | None) -> None:
    """A method that mattered is passed over, so what it may store is no longer known."""
    if isinstance(receiver, Object) and receiver.cls:
        reached = state.index.words_with_callees(receiver.cls, method)
        for name in list(receiver.fields):
            if isinstance(name, str) and any(storing.name in reached for storing, _ in receiver.cls.stores(name)):
                opaque = unknown(name)
                opaque.is_guess = True
                state.write(receiver, name, opaque, unknown)


def _pass_over(state: RootState, function: Function, arguments: Arguments, receiver: Value | None) -> Value:
    if isinstance(receiver, Class) and receiver.is_module and function.name.startswith(("from_", "load", "create")):
        return blank_instance(state, receiver, arguments.node)
    if receiver is not None:
        arguments = Arguments(arguments.node, arguments.positional[1:], arguments.keywords, arguments.is_open)
    return unknown_calls.call(state, function.name, arguments, receiver)


def enter_root(state: RootState, function: Function, arguments: Arguments, receiver: Value | None) -> Value:
    """Interpret a function whose caller we have not seen."""
    if function.decorated is None:
        function.decorated = decorators.applied_to(state, function)
    state.visited.add(function.node)
    if not isinstance(function.decorated, Function):
        return unknown()
    return enter(state, function.decorated, arguments, receiver, is_guessed=True)


def enter(
    state: RootState, function: Function, arguments: Arguments, receiver: Value | None, *, is_guessed: bool = False
) -> Value:
    """Interpret a function's body."""
    node, caller = function.node, state.frame
    frame = Frame(function.module, state.path)
    frame.function, frame.outer, frame.receiver, frame.arguments = function, function.scope, receiver, arguments
    frame.caller, frame.call, frame.depth, frame.is_guessed = caller, arguments.node, caller.depth + 1, is_guessed
    parameters.bind(state, frame, function, arguments)
    autograd.sink(state, arguments.node, Effect.ESCAPE, arguments.star_taints)
    state.visited.add(node)
    path, grad = state.path, state.grad
    state.frame = frame
    decorators.take_effect(state, function)
    if isinstance(node, ast.Lambda):
        result = expressions.evaluate(state, node.body)
    else:
        statements.run_block(state, node.body)
        result = _result(state, frame)
    run_callbacks(state, frame)
    state.frame, state.path, state.grad = caller, path, grad
    if is_guessed:
        autograd.sink(state, arguments.node, Effect.ESCAPE, result.taints)
    return state.passing(result, arguments.node, f"returned by {function.name}()") if not is_guessed else result


def _result(state: RootState, frame: Frame) -> Value:
    if frame.yields:
        made = containers.sequence(state, (), "generator")
        if frame.looped_over:
            made.inner_items, made.relevance = (frame.looped_over,), Relevance.TRACKED
        for value in frame.yields:
            containers.add_unknown(state, made, value)
        return made
    if state.path != NEVER and frame.function:
        frame.returns.append(Case(state.path, state.none(frame.function.node)))
    if len(frame.returns) == 1:
        return frame.returns[0].value
    return state.choose(Case(state.logic.within(case.when, frame.created_under), case.value) for case in frame.returns)


def run_callbacks(state: RootState, frame: Frame) -> None:
    """Interpret the local functions that were handed to code that is not followed."""
    while frame.callbacks:
        function, state.path = frame.callbacks.pop()
        arguments = Arguments(function.node, is_open=True)
        if function.node not in state.visited and state.index.matters(function, arguments, None):
            enter(state, function, arguments, None, is_guessed=True)
