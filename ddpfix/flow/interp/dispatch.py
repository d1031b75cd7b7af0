"""Calls on something from a registry: the project's few classes that fit stand in for it."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable

from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.objects import Class, Function, Kind, Object, unknown, wrappers_of
from ddpfix.flow.domain.values import Case, Guarded, Relevance, Value
from ddpfix.flow.domain.worlds import ALWAYS
from ddpfix.flow.index import markers
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, chain_of, last_name, parameters_of, statements
from ddpfix.flow.interp import calls, scopes
from ddpfix.flow.interp.state import RootState

_MOST_CLASSES = 8
_MOST_FILES = 12
_TELLING_KEYWORDS = 4


def classes_defining(state: RootState, name: str) -> list[Class] | None:
    """The program's classes that define a method of this name; None if they are too many."""
    if state.program.is_all_over(word := f"def {name}("):
        return None
    modules = state.program.modules_with(word)
    return _classes(state, modules, lambda node: any(_is_method(member, name) for member in node.body))


def _is_method(member: ast.stmt, name: str) -> bool:
    return isinstance(member, DEFS) and member.name == name


def _classes(
    state: RootState, modules: Iterable[Module], fits: Callable[[ast.ClassDef], bool], most: int = _MOST_FILES
) -> list[Class] | None:
    """The classes in these modules that fit, if they are in few of them."""
    sites: list[tuple[Module, ast.ClassDef]] = []
    for module in modules:
        sites += [(module, node) for node in statements(module.tree.body) if type(node) is ast.ClassDef and fits(node)]
        if len({module for module, _ in sites}) > most:
            return None
    found = [scopes.own(state, scopes.scope_of(state, module), node.name) for module, node in sites]
    return [cls for cls in found if isinstance(cls, Class)]


def call_method(state: RootState, name: str, receiver: Value, arguments: Arguments) -> Value | None:
    """Follow a call on an unknown receiver, if something tracked goes in or may come out."""
    if not isinstance(receiver, Object) or receiver.kind is not Kind.UNKNOWN or receiver.is_model or receiver.taints:
        return None
    is_wanted = any(_is_tracked(value) for value in arguments) or guesses.gives_a_loader(name)
    if not is_wanted or guesses.is_everyones_method(name):
        return None
    classes = [cls for cls in classes_defining(state, name) or () if _accepts(cls.member(name), arguments)]
    expected = {cls: _expects_models(cls.member(name), arguments) for cls in classes}
    if any(map(any, expected.values())):  # then one that has something else in that place is only a namesake
        classes = [cls for cls in classes if any(expected[cls]) or not expected[cls]]
    # A base's method may never get these arguments as they are. Where it does, `super()` leads there.
    classes = [cls for cls in classes if not any(cls in other.lineage[1:] for other in classes)]
    return _try_each(state, receiver, classes, lambda cls: _call_on_stand_in(state, receiver, cls, name, arguments))


def call_object(state: RootState, callee: Object, arguments: Arguments) -> Value | None:
    """Follow a call of an unknown class or module that gets a wrapped model."""
    if callee.holder and not callee.site and (found := call_method(state, callee.label, callee.holder, arguments)):
        return found  # a method that `getattr` gave
    named = {last_name(expression): value for expression, value in arguments.written} | arguments.keywords
    wrapped = [name for name, value in named.items() if name and any(wrappers_of(value))]
    if not wrapped or callee.kind is not Kind.UNKNOWN or callee.taints:
        return None
    if keywords := [name for name in wrapped if name in arguments.keywords and name != "model"]:
        spelling_it = state.program.modules_with(keywords[0])
        modules = _classes(state, spelling_it, lambda node: _takes(node, "forward", keywords[0])) or []
        if modules:
            return _try_each(
                state, callee, modules, lambda cls: _call_on_stand_in(state, callee, cls, "forward", arguments)
            )
    registered = _classes(state, state.program.modules_with("egist"), _is_registered, most=_MOST_FILES * 10) or []
    classes = [
        cls
        for cls in (
            *registered,
            *_classes_by_signature(state, arguments),
            *_classes_by_table(state, callee, wrapped[0]),
        )
        if _gets_it_as(cls, wrapped[0], named[wrapped[0]], arguments)
    ]
    classes = list(dict.fromkeys(classes))
    return _try_each(state, callee, classes, lambda cls: calls.instantiate(state, cls, arguments))


def _classes_by_signature(state: RootState, arguments: Arguments) -> list[Class]:
    """The classes whose constructors name every keyword of a call, if those are too many to be chance."""
    keywords = arguments.keywords
    if len(keywords) < _TELLING_KEYWORDS:
        return []
    modules = state.program.neighbours_with(max(keywords, key=len))
    return _classes(state, modules, lambda node: all(_takes(node, "__init__", name) for name in keywords)) or []


def _classes_by_table(state: RootState, callee: Object, field: str) -> list[Class]:
    """The classes that a factory's file names in strings, for `getattr` to pick from, and that look into the model."""
    module, call = callee.site or (None, None)
    if not (module and isinstance(call, ast.Call) and (parts := chain_of(call.func))):
        return []
    found = [Site(module, call)] if parts == ("getattr",) else state.codebase.lookup(module, parts)
    factories = [one for one in found if isinstance(one, Site) and "getattr" in one.references.called]
    names = {
        name
        for file, _ in factories
        for name in file.references(file.tree).strings
        if name.isidentifier() and name[0].isupper()
    }
    modules = {file: None for name in sorted(names) for file in state.program.modules_with(f"class {name}")}

    def looks_into_it(cls: Class) -> bool:
        asked = {parts[2] for parts in cls.references.chains if len(parts) > 2 and parts[:2] == ("self", field)}
        return any(map(markers.depends_on_wrapper, asked))

    return list(filter(looks_into_it, _classes(state, modules, lambda node: node.name in names, len(modules)) or []))


def _is_tracked(value: Value) -> bool:
    """A wrapper or the like, or a trainer that holds one and hands itself to a hook."""
    if isinstance(value, Object) and value.cls:
        return any(any(wrappers_of(value.fields[name])) for name in value.tracked_fields if name in value.fields)
    return isinstance(value, Guarded) and value.relevance is Relevance.TRACKED


def _takes(node: ast.ClassDef, method: str, parameter: str) -> bool:
    return any(
        isinstance(member, DEFS) and member.name == method and parameter in _names(member.args) for member in node.body
    )


def _names(signature: ast.arguments) -> list[str]:
    return [parameter.arg for parameter, _ in parameters_of(signature)]


def _is_registered(node: ast.ClassDef) -> bool:
    return any(guesses.registers(last_name(part)) for decorator in node.decorator_list for part in ast.walk(decorator))


def _gets_it_as(cls: Class, name: str, value: Value, arguments: Arguments) -> bool:
    constructor = cls.member("__init__")
    if cls.is_module or not isinstance(constructor, Function) or not _accepts(constructor, arguments):
        return False
    names = _names(constructor.node.args)[1:]
    return (
        name in names if name in arguments.keywords else (name, value) in zip(names, arguments.positional, strict=False)
    )


def _accepts(method: Value | None, arguments: Arguments) -> bool:
    if not isinstance(method, Function):
        return False
    signature = method.node.args
    names = _names(signature)[1:]
    required = [parameter.arg for parameter, default in parameters_of(signature)[1:] if default is None]
    return (
        (len(arguments.positional) <= len(names) or signature.vararg is not None)
        and (arguments.keywords.keys() <= set(names) or signature.kwarg is not None)
        and (arguments.is_open or set(required[len(arguments.positional) :]) <= arguments.keywords.keys())
    )


def _expects_models(method: Value | None, arguments: Arguments) -> list[bool]:
    """For each parameter that gets a wrapper by its position, whether it is named as a model."""
    assert isinstance(method, Function)
    signature = method.node.args
    given = zip([*signature.posonlyargs, *signature.args][1:], arguments.positional, strict=False)
    return [guesses.is_a_model(parameter.arg) for parameter, value in given if any(wrappers_of(value))]


def _call_on_stand_in(state: RootState, receiver: Object, cls: Class, name: str, arguments: Arguments) -> Value:
    stand_in = receiver.fields.get(cls)
    if stand_in is None:
        stand_in = receiver.fields[cls] = calls.blank_instance(state, cls, arguments.node)
    method = cls.member(name)
    assert isinstance(method, Function)
    return calls.call_function(state, method, arguments.after(stand_in), stand_in)


def _try_each(state: RootState, opaque: Object, classes: list[Class], action: Callable[[Class], Value]) -> Value | None:
    """Run the action for each class, under the condition that `unknown` is of it. It is of one class throughout."""
    if not 0 < len(classes) <= _MOST_CLASSES:
        return None
    logic, cases, left = state.logic, [], ALWAYS
    earlier = {cls: when for cls, when in opaque.predicates.items() if isinstance(cls, Class)}
    for cls in classes:
        when = left if cls is classes[-1] else logic.both(left, logic.atom(AtomKind.OPTION, cls.label, cls))
        for other, chosen in earlier.items():
            if other not in cls.lineage and cls not in other.lineage:
                when = logic.without(when, chosen)
        cases.append(Case(when, cls))
        left = logic.without(left, when)
        opaque.predicates.setdefault(cls, when)
    choice = Guarded([*cases, Case(left, opaque)], Relevance.NONE)
    return state.each(choice, lambda cls: action(cls) if isinstance(cls, Class) else unknown())
