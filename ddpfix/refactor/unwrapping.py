"""How a file should get at the model inside a wrapper: the configured helper, its own idiom, or a new helper."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codemods.edits import HOLE, AddHelper
from ddpfix.findings import FileEdit
from ddpfix.flow import guesses
from ddpfix.flow.domain.arguments import Arguments
from ddpfix.flow.domain.facts import Use
from ddpfix.flow.domain.objects import Frame, Function, Object, Wrapped, wrappers_of
from ddpfix.flow.domain.values import Case, Imported, Value, possible
from ddpfix.flow.domain.worlds import ALWAYS
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, holds, last_name, parameters_of
from ddpfix.flow.interp import calls, scopes
from ddpfix.libraries import accelerate
from ddpfix.query.results import Query, by_node
from ddpfix.refactor import editing

_HELPER = '''\
def {name}(model):
    """Return the model inside a (Distributed)DataParallel wrapper, else `model` itself."""
    inner = model._orig_mod if type(model).__name__ == "OptimizedModule" else model
    for cls in type(inner).__mro__:
        if cls.__name__ in ({classes}):
            return inner.module
    return model
'''
_KNOWN_CLASSES = ("DataParallel", "DistributedDataParallel")
_CONFIG_DEPTH = 3


class Unwrap(NamedTuple):
    """A callable that unwraps, and the edits that bring it into scope."""

    name: str
    support: list[FileEdit]

    def around(self, module: Module, expression: ast.AST, replacing: ast.AST | None = None) -> list[FileEdit]:
        target = Site(module, replacing or expression)
        return [*editing.rewrite(target, f"{self.name}({HOLE})", expression), *self.support]

    def of(self, expression: ast.AST) -> str:
        return f"{self.name}({ast.unparse(expression)})"


def choose(query: Query, site: Site, models: Sequence[Value], accelerator: str | None = None) -> Unwrap:
    """The best way to unwrap any of these values at this place."""
    module = site.module
    if configured := query.codebase.project.config.unwrap:
        source, _, name = configured.partition(":")
        is_home = query.codebase.resolver.key_of(module.path).endswith("/" + source.replace(".", "/"))
        helper = Unwrap(name, []) if is_home else Unwrap(*editing.imported(module, source, name))
        if not helper.support or module.path not in query.codebase.loaded_with(module.path, source):
            return helper  # else the new import would close a circle
    wrappers = [wrapper for model in models for wrapper in wrappers_of(model)]
    if accelerator and all(wrapper.prepared_by for wrapper in wrappers) and not query.once(uses_other_backends):
        return Unwrap(f"{accelerator}.unwrap_model", [])
    for name, function in _helpers_in_scope(query, site):
        if all(_unwraps(query, function, option) for model in models for option in possible(model)):
            return Unwrap(name, [])
    # A star import would carry the helper into other files, so its name must be free there too.
    importers = query.codebase.modules_containing(f"{module.path.stem} import *")
    name = editing.free_name([module, *importers], "unwrap", "unwrap_model", "unwrap_parallel")
    classes = ", ".join(f'"{cls}"' for cls in query.once(_wrapper_classes))
    return Unwrap(name, editing.edits_in(module, AddHelper(_HELPER.format(name=name, classes=classes))))


def for_uses(query: Query, uses: Sequence[Use]) -> Unwrap:
    spellings = {use.accelerator for use in uses}
    accelerator = spellings.pop() if len(spellings) == 1 else None
    everything = query.once(_uses_by_node)[uses[0].point.node]
    return choose(query, uses[0].point.site, list({use.subject: None for use in everything}), accelerator)


def _uses_by_node(query: Query) -> dict[ast.AST, list[Use]]:
    return {visits[0].point.node: visits for visits in by_node(query.facts(Use))}


def _wrapper_classes(query: Query) -> list[str]:
    """The helper goes by class names, so it must be told those of the project's own wrappers."""
    wrappers = {wrapper.spec for use in query.facts(Use) for wrapper in wrappers_of(use.subject)}
    own = {wrapper.lineage[-1].name for wrapper in wrappers if wrapper.is_parallel}
    return [*_KNOWN_CLASSES, *sorted(own.difference(_KNOWN_CLASSES))]


def _helpers_in_scope(query: Query, site: Site) -> Iterator[tuple[str, Function]]:
    state, module = query.state, site.module
    scope = scopes.scope_of(state, module)
    functions = [above for above in module.ancestors(site.node) if isinstance(above, DEFS)]
    for name, held in [(str(key), value) for key, value in scope.fields.items()]:
        if not (isinstance(held, Function) or (isinstance(held, Imported) and _may_be_a_helper(query, held))):
            continue
        helper = scopes.resolve(state, held)
        if not (isinstance(helper, Function) and _takes_one_argument(helper) and _is_short_and_apt(helper)):
            continue
        is_local = helper.module is module
        if is_local and (holds(helper.node, site.node) or (not functions and helper.node.lineno > site.line)):
            continue
        if not any(_binds(module, function, name) for function in functions) and _is_unconditional(module, name):
            yield name, helper


def _may_be_a_helper(query: Query, imported: Imported) -> bool:
    path = query.codebase.resolver.file_at(imported.key)
    is_package = path is not None and path.stem == "__init__"
    if is_package and ("wrap" in imported.name or guesses.is_launch_like(imported.name) or "model" in imported.name):
        return True
    return path is not None and b"module" in query.codebase.project.raw(path)


def _takes_one_argument(function: Function) -> bool:
    return [default for _, default in parameters_of(function.node.args)].count(None) == 1


def _is_short_and_apt(function: Function) -> bool:
    """A helper that does anything but look at its argument is no helper for us."""
    for node in ast.walk(function.node):
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            return False
        if isinstance(node, ast.Expr) and not isinstance(node.value, ast.Constant):
            return False
        if isinstance(node, ast.Call) and (
            last_name(node) in ("copy", "deepcopy") or isinstance(node.func, ast.Attribute)
        ):
            return False
    return "module" in function.module.words(function.node)


def _binds(module: Module, function: ast.AST, name: str) -> bool:
    return any(
        holds(function, node)
        for node in module.nodes_near(name)
        if (isinstance(node, ast.arg) and node.arg == name)
        or (isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Store))
    )


def _is_unconditional(module: Module, name: str) -> bool:
    plain = (line for line in module.tree.body if isinstance(line, (*DEFS, ast.ImportFrom)))
    return any(name in (editing.names_in(line) if isinstance(line, ast.ImportFrom) else {line.name}) for line in plain)


def _unwraps(query: Query, helper: Function, model: Value) -> bool:
    """Judge a helper by its body: it must give just what `.module` gives, and anything else back."""
    if not isinstance(model, Object):
        return True
    state = query.state
    with state.elsewhere(Frame(helper.module)):
        given = state.choose([Case(ALWAYS, model)])
        result = calls.enter(state, helper, Arguments(helper.node, [given]), None)
    return set(possible(result)) == set(_one_layer_off(model))


def _one_layer_off(model: Value) -> Iterator[Value]:
    if not isinstance(model, Wrapped):
        yield model
    elif model.spec.is_parallel:
        yield from possible(model.inner)
    else:
        for inner in possible(model.inner):
            yield from possible(inner.inner) if isinstance(inner, Wrapped) else [model]


def uses_other_backends(query: Query) -> bool:
    """Whether the project shows that accelerate may give FSDP, DeepSpeed or a compiled model."""
    if any(query.codebase.containing(sign) for sign in accelerate.OTHER_BACKENDS):
        return True
    root, pattern = query.codebase.project.root, re.compile(accelerate.OTHER_BACKENDS_IN_CONFIG)
    for depth in range(_CONFIG_DEPTH):
        for path in root.glob("[!.]*/" * depth + "*.y*ml"):
            try:
                if pattern.search(path.read_text(errors="replace")):
                    return True
            except OSError:
                continue
    return False


def is_meant_for_an_engine(query: Query, use: Use) -> bool:
    is_prepared = all(wrapper.prepared_by for _, wrapper in use.blocked)
    return use.name in accelerate.ENGINE_NAMES and is_prepared and query.once(uses_other_backends)


def is_scripted(query: Query, site: Site) -> bool:
    """Whether TorchScript may compile this place, which a call of the helper would break."""
    function = site.module.scope_of(site.node)
    if not isinstance(function, DEFS):
        return False
    decorators = {last_name(decorator) for decorator in function.decorator_list}
    if decorators & {"script", "script_method", "export"}:
        return True
    in_reach = function.name == "forward" or "property" in decorators
    owner = site.module.parent(function)
    is_module = isinstance(owner, ast.ClassDef) and bool(owner.bases)
    return in_reach and is_module and bool(query.codebase.containing("jit.script("))
