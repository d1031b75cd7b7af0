"""A model from out of sight is a wrapper where the program's own test has just said so."""

from __future__ import annotations

import ast
from dataclasses import replace

from ddpfix import libraries
from ddpfix.flow.domain.bdd import AtomKind
from ddpfix.flow.domain.facts import Access, Use
from ddpfix.flow.domain.objects import Class, Kind, Object, Wrapped, WrapperTest, is_an_ema
from ddpfix.flow.domain.values import Case, Value
from ddpfix.flow.domain.worlds import DDP, DP
from ddpfix.flow.index.modules import Site
from ddpfix.flow.index.syntax import chain_of, is_self
from ddpfix.flow.interp import attributes, class_tests, dispatch, inputs
from ddpfix.flow.interp.hooks import Hooks
from ddpfix.flow.interp.state import RootState
from ddpfix.flow.semantics.torch import wrapping
from ddpfix.libraries.schema import Wrapper


def install(hooks: Hooks) -> None:
    hooks.use.add(_note)


def _note(
    state: RootState,
    access: Access,
    name: str,
    node: ast.AST,
    expression: ast.expr,
    subject: Value,
    other: Value | None,
) -> Use | None:
    if type(subject) is not Object or subject.is_model or subject.kind is not Kind.UNKNOWN:
        return None
    if access is Access.CLASS_TEST and other:
        _note_isinstance(state, subject, node, other)
    elif access is Access.PROBE and state.frame.module.name_of(node) == "hasattr":
        _note_hasattr(state, subject, node, expression, name)
    elif subject.wrapper_tests and access in (Access.READ, Access.METHOD):
        for test in subject.wrapper_tests:
            if not state.can(state.logic.negate(test.holds)) and _hides(state, test, name):
                return _record(state, test, Use(state.point(node), access, name, subject, expression))
    return None


def _note_isinstance(state: RootState, model: Object, node: ast.AST, classes: Value) -> None:
    specs = [(wrapping.wrapper_of(cls), cls) for cls in class_tests.classes_in(classes)]
    wrappers = [_inferred(state, spec, node, cls) for spec, cls in specs if spec and spec.is_parallel]
    if len(wrappers) == len(specs):
        model.wrapper_tests += (WrapperTest(class_tests.is_instance(state, model, classes), wrappers, None),)


def _note_hasattr(state: RootState, subject: Object, node: ast.AST, expression: ast.expr, name: str) -> None:
    """Engines and EMAs have a `module` too, so this counts only for a name that the code shows to be the model's."""
    if name == "module":
        model, names = subject, _read_in_both_arms(state.site(node), chain_of(expression))
    elif subject.holder and subject.holder.fields.get("module") is subject:
        model, names = subject.holder, frozenset({name})
    else:
        return
    if names and not is_an_ema(model):
        wrappers = [_inferred(state, spec, node) for spec in (libraries.torch.DDP, libraries.torch.DP)]
        model.wrapper_tests += (WrapperTest(attributes.has(state, subject, name), wrappers, names),)


def _read_in_both_arms(probe: Site, model: tuple[str, ...]) -> frozenset[str]:
    """The model's names that both arms of a branch on this probe use, if neither goes through its `module`."""
    module, size = probe.module, len(model)
    branch = next((above for above in module.ancestors(probe.node) if isinstance(above, ast.stmt | ast.IfExp)), None)
    if not (model and isinstance(branch, ast.If | ast.IfExp)):
        return frozenset()
    arms = (branch.body, branch.orelse) if isinstance(branch, ast.If) else ([branch.body], [branch.orelse])
    first, second = (
        {parts[size:] for code in arm for parts in module.references(code).chains if parts[:size] == model}
        for arm in arms
    )
    if any(len(parts) > 1 and parts[0] == "module" for parts in first | second):
        return frozenset()
    return frozenset(parts[0] for parts in first & second if parts)


def _inferred(state: RootState, spec: Wrapper, test: ast.AST, cls: Value | None = None) -> Wrapped:
    made = Wrapped(spec, inputs.named(state, "model"), state.site(test), DDP if spec.syncs_gradients else DP)
    made.cls, made.is_inferred = cls if isinstance(cls, Class) else None, True
    return made


def _hides(state: RootState, test: WrapperTest, name: str) -> bool:
    """Whether no wrapper that passes the test has the name: not of itself, nor from a subclass or from a write."""
    if test.names is not None and name not in test.names:
        return False
    if not all(wrapping.blocking_wrapper(state, wrapper, name) for wrapper in test.wrappers):
        return False
    definers = (dispatch.classes_defining(state, method) for method in (name, "__getattr__"))
    if any(map(wrapping.wrapper_of, (cls for found in definers for cls in found or ()))):
        return False
    return all(isinstance(node, ast.Attribute) and is_self(node.value) for _, node in state.program.stores_of(name))


def _record(state: RootState, test: WrapperTest, use: Use) -> Use:
    logic = state.logic
    by_launch = {wrapper.created_under: wrapper for wrapper in test.wrappers}
    use.blocked = [(Case(worlds, wrapper), wrapper) for worlds, wrapper in by_launch.items()]
    use.subject = state.choose(case for case, _ in use.blocked)
    # The line fails whenever it is reached, so no test on the way to it can be a guard that is right.
    options = {index for index in logic.support(state.path) if logic.atoms[index].kind is AtomKind.OPTION}
    tests = logic.support(test.holds) | (logic.support(state.path) - options)
    use.point = replace(use.point, path=logic.for_some(state.path, tests))
    state.record(use)
    return use
