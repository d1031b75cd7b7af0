"""Calling the project's functions and classes."""

from __future__ import annotations

import ast

from ddpfix.flow import (
    budgets,
    candidates,
    containers,
    decorators,
    expressions,
    gradients,
    library,
    loaders,
    outside,
    parameters,
    statements,
    unknowns,
    wrapping,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class
from ddpfix.flow.conditions import DDP, MAIN_RANK, NEVER
from ddpfix.flow.facts import Effect
from ddpfix.flow.frames import Frame
from ddpfix.flow.modules import last_name
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    Alt,
    Choice,
    External,
    Function,
    Kind,
    Object,
    Partial,
    TupleClass,
    Value,
    Weight,
    data,
    is_none,
    layers,
)
from ddpfix.libraries.schema import SERVICES, Role


def call(run: Run, callee: Value, arguments: Arguments) -> Value:
    if isinstance(callee, External):
        return library.call(run, callee.dotted, arguments)
    if isinstance(callee, Function):
        return call_function(run, callee, arguments)
    if isinstance(callee, Partial):
        arguments = arguments.after(*callee.positional, **callee.keywords)
        if isinstance(callee.function, Function) and callee.function.owner and callee.positional:
            return call_function(run, callee.function, arguments, callee.positional[0])
        return call(run, callee.function, arguments)
    if isinstance(callee, Class):
        return instantiate(run, callee, arguments)
    if gradients.is_model(callee):
        return gradients.forward(run, callee, arguments)
    if isinstance(callee, Choice):
        return run.each(callee, lambda option: call(run, option, arguments))
    if isinstance(callee, TupleClass):
        return _named_tuple(run, callee, arguments)
    if not isinstance(callee, Object):
        return data()
    if callee.cls and isinstance(method := callee.cls.member("__call__") or callee.cls.member("forward"), Function):
        return call_function(run, method, arguments.after(callee), callee)
    return candidates.call_object(run, callee, arguments) or unknowns.call(run, "", arguments, callee)


def blank_instance(run: Run, cls: Class, node: ast.AST) -> Object:
    made = Object(cls.label)
    made.kind, made.cls, made.born, made.site = Kind.INSTANCE, cls, run.path, run.site(node)
    return made


def instantiate(run: Run, cls: Class, arguments: Arguments) -> Value:
    if wrapper := wrapping.wrapper_of(cls):
        return wrapping.construct(run, wrapper, arguments, cls)
    made = blank_instance(run, cls, arguments.node)
    if cls.meaning is Role.LEAVE_ALONE:
        made.kind = Kind.LEFT_ALONE
    elif cls.meaning in SERVICES:
        made.kind, made.maker = Kind.SERVICE, cls.foreign_bases[0]
    constructor = cls.member("__init__")
    if cls.is_record and not (constructor and "__init__" in cls.members):
        _fill_record(run, made, cls, arguments)
        constructor, arguments = cls.member("__post_init__"), Arguments(arguments.node)
    if isinstance(constructor, Function):
        # A model's constructor is long, and its fields are judged from its source when they are needed.
        call_function(run, constructor, arguments.after(made), made, always=not cls.is_module)
    elif isinstance(cls.meaning, Role) and cls.meaning in loaders.KINDS:
        loaders.construct(run, cls.meaning, made, arguments)
    elif not cls.is_record:
        for name, value in arguments.keywords.items():
            run.replace(made, name, value)
    return made


def _named_tuple(run: Run, cls: TupleClass, arguments: Arguments) -> Object:
    made = Object("tuple")
    made.kind, made.born, made.marks = Kind.INSTANCE, run.path, arguments.marks
    for index, name in enumerate(cls.names):
        run.replace(made, name, run.passing(arguments.get(index, name) or data(), arguments.node, f"stored in .{name}"))
        made.fields[index] = made.fields[name]
    return made


def _fill_record(run: Run, made: Object, cls: Class, arguments: Arguments) -> None:
    annotated = (line for own in reversed(cls.lineage) for line in own.node.body if isinstance(line, ast.AnnAssign))
    for index, name in enumerate(dict.fromkeys(last_name(line.target) for line in annotated)):
        given = arguments.get(index, name)
        if given is None:  # a default is an option: a config class's are overridden from outside
            given = outside.by_name(run, name, cls.member(name)) or outside.unknown(run, name)
        run.replace(made, name, run.passing(given, arguments.node, f"stored in {cls.label}.{name}"))
        if "typing.NamedTuple" in cls.foreign_bases:
            made.fields[index] = made.fields[name]


def call_function(
    run: Run, function: Function, arguments: Arguments, receiver: Value | None = None, *, always: bool = False
) -> Value:
    """Interpret a call if it matters. A method's `receiver` is among the arguments too."""
    if function.decorated is None:
        function.decorated = decorators.applied_to(run, function)
    if function.decorated is not function:
        return call(run, function.decorated, arguments)
    if not (always or run.relevance.matters(function, arguments, receiver) or _sets_up_one_rank(run, function)):
        _fill_fields(run, function, receiver)
        return _pass_over(run, function, arguments, receiver)
    shape = budgets.shape_of(run, function, arguments)
    if shape in run.idle and not (run.episode.is_script and run.relevance.is_marked(function.module, function.node)):
        return _pass_over(run, function, arguments, receiver)
    if budgets.is_spent(run, function, arguments, shape):
        gradients.sink(run, arguments.node, Effect.ESCAPE, arguments.marks)
        run.episode.passed_over.add(function.module)
        if run.grad and any(any(layers(value)) for value in arguments):
            run.unfollowed.add(function.node)
        _forget_fields(run, function, receiver)
        return _pass_over(run, function, arguments, receiver)
    before = budgets.reading(run)
    result = enter(run, function, arguments, receiver)
    budgets.charge(run, shape, before, arguments, result)
    return result


def _sets_up_one_rank(run: Run, method: Function) -> bool:
    """Whether a method stores fields, and only the first rank calls it."""
    if method.owner is None or run.logic.worlds[run.path] & DDP != MAIN_RANK:
        return False
    return any(storing is method.node for stores in method.owner.own_stores.values() for storing, _ in stores)


def _fill_fields(run: Run, method: Function, receiver: Value | None) -> None:
    """A method that does not matter is passed over. The fields that it sets are no longer None."""
    if isinstance(receiver, Object) and receiver.cls:
        for name in sorted(name for name in run.relevance.uses_of_self(method) if name in receiver.fields):
            if is_none(receiver.fields[name]) and any(store[0] is method.node for store in receiver.cls.stores(name)):
                run.write(receiver, name, data(name), data)


def _forget_fields(run: Run, method: Function, receiver: Value | None) -> None:
    """A method that mattered is passed over, so what it may store is no longer known."""
    if isinstance(receiver, Object) and receiver.cls:
        reached = run.relevance.words_with_callees(receiver.cls, method)
        for name in list(receiver.fields):
            if isinstance(name, str) and any(storing.name in reached for storing, _ in receiver.cls.stores(name)):
                unknown = data(name)
                unknown.is_guess = True
                run.write(receiver, name, unknown, data)


def _pass_over(run: Run, function: Function, arguments: Arguments, receiver: Value | None) -> Value:
    if isinstance(receiver, Class) and receiver.is_module and function.name.startswith(("from_", "load", "create")):
        return blank_instance(run, receiver, arguments.node)
    if receiver is not None:
        arguments = Arguments(arguments.node, arguments.positional[1:], arguments.keywords, arguments.is_open)
    return unknowns.call(run, function.name, arguments, receiver)


def enter_root(run: Run, function: Function, arguments: Arguments, receiver: Value | None) -> Value:
    """Interpret a function whose caller we have not seen."""
    if function.decorated is None:
        function.decorated = decorators.applied_to(run, function)
    run.visited.add(function.node)
    if not isinstance(function.decorated, Function):
        return data()
    return enter(run, function.decorated, arguments, receiver, is_guessed=True)


def enter(
    run: Run, function: Function, arguments: Arguments, receiver: Value | None, *, is_guessed: bool = False
) -> Value:
    """Interpret a function's body."""
    node, caller = function.node, run.frame
    frame = Frame(function.module, run.path)
    frame.function, frame.outer, frame.receiver, frame.arguments = function, function.scope, receiver, arguments
    frame.caller, frame.call, frame.depth, frame.is_guessed = caller, arguments.node, caller.depth + 1, is_guessed
    parameters.bind(run, frame, function, arguments)
    gradients.sink(run, arguments.node, Effect.ESCAPE, arguments.spilt)
    run.visited.add(node)
    path, grad = run.path, run.grad
    run.frame = frame
    decorators.take_effect(run, function)
    if isinstance(node, ast.Lambda):
        result = expressions.evaluate(run, node.body)
    else:
        statements.run_block(run, node.body)
        result = _result(run, frame)
    run_callbacks(run, frame)
    run.frame, run.path, run.grad = caller, path, grad
    if is_guessed:
        gradients.sink(run, arguments.node, Effect.ESCAPE, result.marks)
    return run.passing(result, arguments.node, f"returned by {function.name}()") if not is_guessed else result


def _result(run: Run, frame: Frame) -> Value:
    if frame.yields:
        made = containers.sequence(run, (), "generator")
        if frame.looped_over:
            made.inner_items, made.weight = (frame.looped_over,), Weight.CARGO
        for value in frame.yields:
            containers.add_unknown(run, made, value)
        return made
    if run.path != NEVER and frame.function:
        frame.returns.append(Alt(run.path, run.none(frame.function.node)))
    if len(frame.returns) == 1:
        return frame.returns[0].value
    return run.choose(Alt(run.logic.within(alt.when, frame.born), alt.value) for alt in frame.returns)


def run_callbacks(run: Run, frame: Frame) -> None:
    """Interpret the local functions that were handed to code that is not followed."""
    while frame.callbacks:
        function, run.path = frame.callbacks.pop()
        arguments = Arguments(function.node, is_open=True)
        if function.node not in run.visited and run.relevance.matters(function, arguments, None):
            enter(run, function, arguments, None, is_guessed=True)
