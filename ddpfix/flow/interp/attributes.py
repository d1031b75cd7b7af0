"""Reading and writing attributes."""

from __future__ import annotations

import ast

from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.classes import Class, decorators_of, is_property
from ddpfix.flow.domain.facts import Access, Effect, EpochSet, InnerUse, Use
from ddpfix.flow.domain.values import (
    Const,
    Container,
    External,
    Function,
    Guarded,
    Kind,
    Object,
    Package,
    Partial,
    Relevance,
    Super,
    TypeOf,
    Unbound,
    Value,
    Wrapped,
    is_none,
    unknown,
)
from ddpfix.flow.domain.worlds import ALWAYS, NEVER, Cond
from ddpfix.flow.interp import calls, class_tests, containers, operators, scopes
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics import registry
from ddpfix.flow.semantics.torch import autograd, launch, loaders, uses, wrapping
from ddpfix.libraries.torch import MODULE_NAMES, RETURNS_SELF

_ASKED_BY_RULES = uses.WRAPPER_ONLY | {"set_epoch"}
_SAMPLERS_LACK = ("keys", "items", "values", "get")


def read(state: RootState, node: ast.expr, expression: ast.expr, subject: Value, name: str) -> Value:
    """`subject.name`, where `subject` is the value of `expression`."""
    if type(subject) is External:
        return registry.named(state, f"{subject.dotted}.{name}")
    subject = launch.as_group(state, expression, subject)
    if name == "__class__":
        uses.note(state, Access.CLASS_TEST, "", node, expression, subject)
    use = uses.note(state, Access.READ, name, node, expression, subject)
    return autograd.from_inside(state, use) or get(state, subject, name, node)


def get(state: RootState, subject: Value, name: str, node: ast.expr) -> Value:
    if isinstance(subject, Object):
        if name == "__class__":
            return TypeOf(subject)
        if isinstance(subject, Wrapped):
            return _of_wrapper(state, subject, name, node)
        return _of_class(state, subject, name) if isinstance(subject, Class) else _of_object(state, subject, name, node)
    if isinstance(subject, Guarded):
        return state.each(subject, lambda option: get(state, option, name, node))
    if isinstance(subject, External):
        return registry.named(state, f"{subject.dotted}.{name}")
    if isinstance(subject, Package):
        return state.narrow(scopes.member(state, subject.key, name))
    if isinstance(subject, TypeOf):
        return _of_type(state, subject.instance, name)
    if isinstance(subject, Super) and isinstance(instance := subject.instance, Object):
        cls = instance if isinstance(instance, Class) else instance.cls
        if member := cls and cls.member(name, subject.after):
            return _bind(state, member, instance, node)
    return unknown(name)


def _of_wrapper(state: RootState, wrapped: Wrapped, name: str, node: ast.expr) -> Value:
    if name in wrapped.fields:
        return state.narrow(wrapped.fields[name])
    if name == wrapped.spec.inner:
        return state.narrow(wrapped.inner)
    if not wrapping.owns(wrapped, name):
        return get(state, wrapped.inner, name, node)
    if name == "forward":
        return Partial(state.pick(ALWAYS, wrapped, wrapped), (), {})
    answer = unknown(name)
    answer.is_launch_like = name in ("__dict__", "_modules")
    return answer


def _of_class(state: RootState, cls: Class, name: str) -> Value:
    if name == "__name__":
        return Const(cls.label)
    member = cls.member(name)
    if isinstance(member, Function) and "classmethod" in decorators_of(member):
        return Partial(member, (cls,), {})
    if member is None:
        member = cls.fields[name] = Object(name)
    elif type(member) is Const and cls.holds_defaults:
        member = cls.fields[name] = launch.setting(state, name, member)
    return member


def _of_type(state: RootState, instance: Object, name: str) -> Value:
    names = class_tests.class_names(instance)
    if names and name in ("__name__", "__qualname__") and names[0] != "<model>":
        return Const(names[0])
    if names and name in ("__name__", "__qualname__"):
        return _name_of_plain_class(instance)
    if names and name == "__mro__":
        bases = [Object(base) for base in names]
        for base in bases:
            base.fields["__name__"], base.relevance = Const(base.label), Relevance.LAUNCH_DEPENDENT
        return containers.sequence(state, bases)
    opaque = launch.field_of(state, instance, f"type.{name}")
    if isinstance(opaque, Object):
        opaque.is_launch_like = True
    return opaque


def _name_of_plain_class(instance: Object) -> Value:
    """A name that may be any but a wrapper's."""
    if "type.__name__" not in instance.fields:
        name = instance.fields["type.__name__"] = Object("class name")
        name.relevance = Relevance.LAUNCH_DEPENDENT
        for wrapper in ("OptimizedModule", "DataParallel", "DistributedDataParallel"):
            name.predicates["==", wrapper] = name.predicates["in", wrapper] = NEVER
    return instance.fields["type.__name__"]


def _of_object(state: RootState, subject: Object, name: str, node: ast.expr) -> Value:
    if subject.is_model or subject.is_frozen:
        note_inner_use(state, Access.READ, subject, name, node)
    if isinstance(subject, Container) and subject.cls is None:
        return unknown(name, subject.taints)
    found = subject.fields.get(name)
    if found is None and subject.cls and (member := subject.cls.member(name)):
        found = _bind(state, member, subject, node)
        if type(member) is Const and (subject.cls.is_record or subject.cls.holds_defaults):
            found = subject.fields[name] = launch.setting(state, name, member)
    if found is None:
        if subject.kind is Kind.LIBRARY_OBJECT and registry.knows(f"{subject.maker}.{name}"):
            return registry.named(state, f"{subject.maker}.{name}")
        if subject.taints and name in autograd.DETACHED:
            return autograd.detached(subject, name)
        if subject.kind in loaders.SAMPLERS and name in _SAMPLERS_LACK:
            state.record(Use(state.point(node), Access.READ, name, subject, node))
        return launch.field_of(state, subject, name)
    if type(found) is Guarded:
        return uses.bound(state, node, found)
    if type(found) is Const and (state.loops or not state.trace.is_script) and _may_have_changed(subject, name, found):
        was_none, found = is_none(found), unknown(name)
        if was_none:
            found.predicates["is wrapped"] = state.guess()
        state.replace(subject, name, found)
    return found


def _may_have_changed(holder: Object, name: str, value: Const) -> bool:
    """Code that runs many times is interpreted once, so a counter or a state must not keep its first value."""
    if guesses.is_launch_like(name) or holder.cls is None:
        return False
    return any(method.name != "__init__" for method, _ in holder.cls.stores(name)) or type(value.value) in (int, float)


def note_inner_use(state: RootState, access: Access, model: Object, name: str, node: ast.AST) -> None:
    if name not in RETURNS_SELF:
        model.is_frozen = False  # an adapter may be added, or some parameters thawed
    wraps = (model.copy_of or model).wraps
    if (
        name not in MODULE_NAMES
        and state.frame.receiver is not model
        and any(state.can(wrap.created_under) for wrap in wraps)
    ):
        state.record(InnerUse(state.point(node), access, name, model))


def _bind(state: RootState, member: Value, instance: Object, node: ast.AST) -> Value:
    if not isinstance(member, Function):
        return member
    if is_property(member):
        return calls.call_function(state, member, Arguments(node, [instance]), instance)
    decorators = decorators_of(member)
    if "staticmethod" in decorators:
        return member
    return Partial(member, (instance.cls or instance if "classmethod" in decorators else instance,), {})


def write(state: RootState, node: ast.expr, expression: ast.expr, subject: Value, name: str, value: Value) -> None:
    """`subject.name = value`, where `subject` is the value of `expression`."""
    if use := uses.note(state, Access.WRITE, name, node, expression, subject):
        use.other = value
    if name == "requires_grad":
        autograd.sink(state, node, Effect.FREEZE, subject.taints)
    elif name == "data":
        autograd.sink(state, node, Effect.OVERWRITE, subject.taints)
    elif name != "grad" and not (isinstance(value, Const) and not is_none(value)):
        autograd.sink(state, node, Effect.CHANGE, subject.taints)
    if type(value) is Const and _sets_defaults(state):
        value = launch.setting(state, name, value)
    value = scopes.refine_by_name(state, name, state.passing(value, node, f"stored in .{name}"))
    state.each(subject, lambda option: _put(state, option, name, value, node))


def _sets_defaults(state: RootState) -> bool:
    """Whether this is the top level of an imported module, as with yacs, or a class of settings being built."""
    frame = state.frame
    if frame.nesting:
        return False
    if frame.function is None:
        return frame.import_trace is not None
    owner, is_building = frame.function.owner, frame.function.name.startswith(("__init__", "load", "init", "_init"))
    return owner is not None and is_building and owner.holds_defaults


def _put(state: RootState, subject: Value, name: str, value: Value, node: ast.expr) -> Value:
    if isinstance(subject, Package):
        scopes.store_member(state, subject.key, name, value)
    elif isinstance(subject, Wrapped) and subject.spec.is_transparent:
        state.each(subject.inner, lambda option: _put(state, option, name, value, node))
    elif isinstance(subject, Object):
        if subject.cls and isinstance(setter := subject.cls.member(f"{name}.setter"), Function):
            return calls.call_function(state, setter, Arguments(node, [subject, value]), subject)
        if (
            subject.kind is Kind.DISTRIBUTED_SAMPLER
            and name in ("epoch", "seed")
            and state.frame.receiver is not subject
        ):
            state.record(EpochSet(state.point(node), subject))
        if subject.is_model:
            note_inner_use(state, Access.WRITE, subject, name, node)
        if not state.trace.is_script:  # other methods of a library's class may read it
            autograd.sink(state, node, Effect.ESCAPE, value.taints)
        subject.tracked_fields |= {name} & _ASKED_BY_RULES
        state.write(subject, name, value, lambda: _before_first_store(state, subject, name, node))
    return value


def _before_first_store(state: RootState, subject: Object, name: str, node: ast.AST) -> Value:
    """What a field holds where its first store does not run: nothing, if no other method could have set it."""
    cls, function = subject.cls, state.frame.function
    if cls and (member := cls.member(name)):
        return member
    if cls and function and state.frame.receiver is subject and not cls.defines("__getattr__"):
        stores = cls.stores(name)
        if stores and all(method is function.node for method, _ in stores):
            return Unbound(state.site(node), state.path)
        earlier = [(method, vars(store)["value"]) for method, store in stores if method is not function.node]
        if earlier and all(method.name == "__init__" and ast.unparse(value) == "None" for method, value in earlier):
            return state.none(node)  # from a base's constructor, which was passed over
    return unknown(name) if isinstance(subject, Wrapped) else launch.field_of(state, subject, name)


def has(state: RootState, subject: Value, name: str) -> Cond:
    """`hasattr(subject, name)`."""
    if isinstance(subject, Guarded):
        return state.where(subject, lambda option: has(state, option, name))
    if is_none(subject):
        return NEVER
    if not isinstance(subject, Object):
        return state.guess()
    if isinstance(subject, Wrapped):
        if name in subject.fields or wrapping.owns(subject, name):
            return ALWAYS
        if subject.takes_any_name:
            return state.guess()
        return has(state, subject.inner, name) if wrapping.forwards(subject, name) else NEVER
    return _object_has(state, subject, name)


def _object_has(state: RootState, subject: Object, name: str) -> Cond:
    cls = subject if isinstance(subject, Class) else subject.cls
    if cls and cls.defines(name):
        return ALWAYS
    if cls and name in subject.fields and cls.stores(name):
        return operators.is_bound(state, subject.fields[name])
    is_a_wrappers = name in (*uses.WRAPPER_ONLY, "_orig_mod", "device_ids") and not (cls and cls.has(name))
    if is_a_wrappers and subject.kind is not Kind.OPAQUE_WRAPPER and name not in subject.tracked_fields:
        return NEVER if name == "_orig_mod" and subject.is_model else class_tests.is_secretly_wrapped(state, subject)
    if name == "set_epoch" and subject.kind in (*loaders.SAMPLERS, Kind.LOADER):
        return ALWAYS if subject.kind is Kind.DISTRIBUTED_SAMPLER else NEVER
    if name in subject.tracked_fields or (name in MODULE_NAMES and subject.is_model):
        return ALWAYS
    if cls and cls.is_module and any(method.name == "__init__" for method, _ in cls.stores(name)):
        return ALWAYS
    return operators.predicate_for(state, subject, ("has", name), name)
