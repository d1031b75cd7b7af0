"""Reading and writing attributes."""

from __future__ import annotations

import ast

from ddpfix.flow import (
    calls,
    class_tests,
    containers,
    gradients,
    library,
    loaders,
    naming,
    operators,
    outside,
    scopes,
    uses,
    wrapping,
)
from ddpfix.flow.arguments import Arguments
from ddpfix.flow.classes import Class, decorators_of, is_property
from ddpfix.flow.conditions import ALWAYS, NEVER, Cond
from ddpfix.flow.facts import Access, Effect, EpochSet, InnerUse, Use
from ddpfix.flow.state import Run
from ddpfix.flow.values import (
    Choice,
    Const,
    Container,
    External,
    Function,
    Kind,
    Object,
    Package,
    Partial,
    Super,
    TypeOf,
    Unbound,
    Value,
    Weight,
    Wrapped,
    data,
    is_none,
)
from ddpfix.libraries.torch import MODULE_NAMES, RETURNS_SELF

_ASKED_BY_RULES = uses.WRAPPER_ONLY | {"set_epoch"}
_SAMPLERS_LACK = ("keys", "items", "values", "get")


def read(run: Run, node: ast.expr, expression: ast.expr, subject: Value, name: str) -> Value:
    """`subject.name`, where `subject` is the value of `expression`."""
    if type(subject) is External:
        return library.named(run, f"{subject.dotted}.{name}")
    subject = outside.as_group(run, expression, subject)
    if name == "__class__":
        uses.note(run, Access.CLASS_TEST, "", node, expression, subject)
    use = uses.note(run, Access.READ, name, node, expression, subject)
    return gradients.from_inside(run, use) or get(run, subject, name, node)


def get(run: Run, subject: Value, name: str, node: ast.expr) -> Value:
    if isinstance(subject, Object):
        if name == "__class__":
            return TypeOf(subject)
        if isinstance(subject, Wrapped):
            return _of_wrapper(run, subject, name, node)
        return _of_class(run, subject, name) if isinstance(subject, Class) else _of_object(run, subject, name, node)
    if isinstance(subject, Choice):
        return run.each(subject, lambda option: get(run, option, name, node))
    if isinstance(subject, External):
        return library.named(run, f"{subject.dotted}.{name}")
    if isinstance(subject, Package):
        return run.narrow(scopes.member(run, subject.key, name))
    if isinstance(subject, TypeOf):
        return _of_type(run, subject.instance, name)
    if isinstance(subject, Super) and isinstance(instance := subject.instance, Object):
        cls = instance if isinstance(instance, Class) else instance.cls
        if member := cls and cls.member(name, subject.after):
            return _bind(run, member, instance, node)
    return data(name)


def _of_wrapper(run: Run, wrapped: Wrapped, name: str, node: ast.expr) -> Value:
    if name in wrapped.fields:
        return run.narrow(wrapped.fields[name])
    if name == wrapped.wrapper.inner:
        return run.narrow(wrapped.inner)
    if not wrapping.owns(wrapped, name):
        return get(run, wrapped.inner, name, node)
    if name == "forward":
        return Partial(run.pick(ALWAYS, wrapped, wrapped), (), {})
    answer = data(name)
    answer.is_launch_like = name in ("__dict__", "_modules")
    return answer


def _of_class(run: Run, cls: Class, name: str) -> Value:
    if name == "__name__":
        return Const(cls.label)
    member = cls.member(name)
    if isinstance(member, Function) and "classmethod" in decorators_of(member):
        return Partial(member, (cls,), {})
    if member is None:
        member = cls.fields[name] = Object(name)
    elif type(member) is Const and cls.holds_defaults:
        member = cls.fields[name] = outside.setting(run, name, member)
    return member


def _of_type(run: Run, instance: Object, name: str) -> Value:
    names = class_tests.class_names(instance)
    if names and name in ("__name__", "__qualname__") and names[0] != "<model>":
        return Const(names[0])
    if names and name in ("__name__", "__qualname__"):
        return _name_of_plain_class(instance)
    if names and name == "__mro__":
        bases = [Object(base) for base in names]
        for base in bases:
            base.fields["__name__"], base.weight = Const(base.label), Weight.FLAG
        return containers.sequence(run, bases)
    unknown = outside.field_of(run, instance, f"type.{name}")
    if isinstance(unknown, Object):
        unknown.is_launch_like = True
    return unknown


def _name_of_plain_class(instance: Object) -> Value:
    """A name that may be any but a wrapper's."""
    if "type.__name__" not in instance.fields:
        name = instance.fields["type.__name__"] = Object("class name")
        name.weight = Weight.FLAG
        for wrapper in ("OptimizedModule", "DataParallel", "DistributedDataParallel"):
            name.answers["==", wrapper] = name.answers["in", wrapper] = NEVER
    return instance.fields["type.__name__"]


def _of_object(run: Run, subject: Object, name: str, node: ast.expr) -> Value:
    if subject.is_model or subject.is_frozen:
        note_inner_use(run, Access.READ, subject, name, node)
    if isinstance(subject, Container) and subject.cls is None:
        return data(name, subject.marks)
    found = subject.fields.get(name)
    if found is None and subject.cls and (member := subject.cls.member(name)):
        found = _bind(run, member, subject, node)
        if type(member) is Const and (subject.cls.is_record or subject.cls.holds_defaults):
            found = subject.fields[name] = outside.setting(run, name, member)
    if found is None:
        if subject.kind is Kind.SERVICE and library.knows(f"{subject.maker}.{name}"):
            return library.named(run, f"{subject.maker}.{name}")
        if subject.marks and name in gradients.DETACHED:
            return gradients.detached(subject, name)
        if subject.kind in loaders.SAMPLERS and name in _SAMPLERS_LACK:
            run.record(Use(run.place(node), Access.READ, name, subject, node))
        return outside.field_of(run, subject, name)
    if type(found) is Choice:
        return uses.bound(run, node, found)
    if type(found) is Const and (run.loops or not run.episode.is_script) and _may_have_changed(subject, name, found):
        was_none, found = is_none(found), data(name)
        if was_none:
            found.answers["is wrapped"] = run.guess()
        run.replace(subject, name, found)
    return found


def _may_have_changed(holder: Object, name: str, value: Const) -> bool:
    """Code that runs many times is interpreted once, so a counter or a state must not keep its first value."""
    if naming.is_launch_like(name) or holder.cls is None:
        return False
    return any(method.name != "__init__" for method, _ in holder.cls.stores(name)) or type(value.value) in (int, float)


def note_inner_use(run: Run, access: Access, model: Object, name: str, node: ast.AST) -> None:
    if name not in RETURNS_SELF:
        model.is_frozen = False  # an adapter may be added, or some parameters thawed
    wraps = (model.copy_of or model).wraps
    if name not in MODULE_NAMES and run.frame.receiver is not model and any(run.can(wrap.born) for wrap in wraps):
        run.record(InnerUse(run.place(node), access, name, model))


def _bind(run: Run, member: Value, instance: Object, node: ast.AST) -> Value:
    if not isinstance(member, Function):
        return member
    if is_property(member):
        return calls.call_function(run, member, Arguments(node, [instance]), instance)
    decorators = decorators_of(member)
    if "staticmethod" in decorators:
        return member
    return Partial(member, (instance.cls or instance if "classmethod" in decorators else instance,), {})


def write(run: Run, node: ast.expr, expression: ast.expr, subject: Value, name: str, value: Value) -> None:
    """`subject.name = value`, where `subject` is the value of `expression`."""
    if use := uses.note(run, Access.WRITE, name, node, expression, subject):
        use.other = value
    if name == "requires_grad":
        gradients.sink(run, node, Effect.FREEZE, subject.marks)
    elif name == "data":
        gradients.sink(run, node, Effect.OVERWRITE, subject.marks)
    elif name != "grad" and not (isinstance(value, Const) and not is_none(value)):
        gradients.sink(run, node, Effect.CHANGE, subject.marks)
    if type(value) is Const and _sets_defaults(run):
        value = outside.setting(run, name, value)
    value = scopes.christen(run, name, run.passing(value, node, f"stored in .{name}"))
    run.each(subject, lambda option: _put(run, option, name, value, node))


def _sets_defaults(run: Run) -> bool:
    """Whether this is the top level of an imported module, as with yacs, or a class of settings being built."""
    frame = run.frame
    if frame.nesting:
        return False
    if frame.function is None:
        return frame.import_episode is not None
    owner, is_building = frame.function.owner, frame.function.name.startswith(("__init__", "load", "init", "_init"))
    return owner is not None and is_building and owner.holds_defaults


def _put(run: Run, subject: Value, name: str, value: Value, node: ast.expr) -> Value:
    if isinstance(subject, Package):
        scopes.store_member(run, subject.key, name, value)
    elif isinstance(subject, Wrapped) and subject.wrapper.kind == "compiled":
        run.each(subject.inner, lambda option: _put(run, option, name, value, node))
    elif isinstance(subject, Object):
        if subject.cls and isinstance(setter := subject.cls.member(f"{name}.setter"), Function):
            return calls.call_function(run, setter, Arguments(node, [subject, value]), subject)
        if subject.kind is Kind.DISTRIBUTED_SAMPLER and name in ("epoch", "seed") and run.frame.receiver is not subject:
            run.record(EpochSet(run.place(node), subject))
        if subject.is_model:
            note_inner_use(run, Access.WRITE, subject, name, node)
        if not run.episode.is_script:  # other methods of a library's class may read it
            gradients.sink(run, node, Effect.ESCAPE, value.marks)
        subject.hot |= {name} & _ASKED_BY_RULES
        run.write(subject, name, value, lambda: _before_first_store(run, subject, name, node))
    return value


def _before_first_store(run: Run, subject: Object, name: str, node: ast.AST) -> Value:
    """What a field holds where its first store does not run: nothing, if no other method could have set it."""
    cls, function = subject.cls, run.frame.function
    if cls and (member := cls.member(name)):
        return member
    if cls and function and run.frame.receiver is subject and not cls.defines("__getattr__"):
        stores = cls.stores(name)
        if stores and all(method is function.node for method, _ in stores):
            return Unbound(run.site(node), run.path)
        earlier = [(method, vars(store)["value"]) for method, store in stores if method is not function.node]
        if earlier and all(method.name == "__init__" and ast.unparse(value) == "None" for method, value in earlier):
            return run.none(node)  # from a base's constructor, which was passed over
    return data(name) if isinstance(subject, Wrapped) else outside.field_of(run, subject, name)


def has(run: Run, subject: Value, name: str) -> Cond:
    """`hasattr(subject, name)`."""
    if isinstance(subject, Choice):
        return run.where(subject, lambda option: has(run, option, name))
    if is_none(subject):
        return NEVER
    if not isinstance(subject, Object):
        return run.guess()
    if isinstance(subject, Wrapped):
        if name in subject.fields or wrapping.owns(subject, name):
            return ALWAYS
        if subject.takes_any_name:
            return run.guess()
        return has(run, subject.inner, name) if wrapping.forwards(subject, name) else NEVER
    return _object_has(run, subject, name)


def _object_has(run: Run, subject: Object, name: str) -> Cond:
    cls = subject if isinstance(subject, Class) else subject.cls
    if cls and cls.defines(name):
        return ALWAYS
    if cls and name in subject.fields and cls.stores(name):
        return operators.is_bound(run, subject.fields[name])
    is_a_wrappers = name in (*uses.WRAPPER_ONLY, "_orig_mod", "device_ids") and not (cls and cls.has(name))
    if is_a_wrappers and subject.kind is not Kind.LEFT_ALONE and name not in subject.hot:
        return NEVER if name == "_orig_mod" and subject.is_model else class_tests.is_secretly_wrapped(run, subject)
    if name == "set_epoch" and subject.kind in (*loaders.SAMPLERS, Kind.LOADER):
        return ALWAYS if subject.kind is Kind.DISTRIBUTED_SAMPLER else NEVER
    if name in subject.hot or (name in MODULE_NAMES and subject.is_model):
        return ALWAYS
    if cls and cls.is_module and any(method.name == "__init__" for method, _ in cls.stores(name)):
        return ALWAYS
    return operators.ask(run, subject, ("has", name), name)
