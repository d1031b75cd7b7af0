"""How a file should get at the model inside a wrapper: the configured helper, its own idiom, or a new helper."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from codemods.edits import HOLE, AddHelper
from ddpfix.findings import FileEdit
from ddpfix.flow import calls, naming, scopes
from ddpfix.flow.arguments import Arguments, parameters_of
from ddpfix.flow.conditions import ALWAYS
from ddpfix.flow.facts import Use
from ddpfix.flow.frames import Frame
from ddpfix.flow.modules import DEFS, Module, Site, holds, last_name
from ddpfix.flow.values import Alt, Function, Imported, Object, Value, Wrapped, layers, possible
from ddpfix.libraries import accelerate
from ddpfix.rules.support import editing
from ddpfix.rules.support.evidence import Evidence, by_node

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


def choose(evidence: Evidence, site: Site, models: Sequence[Value], accelerator: str | None = None) -> Unwrap:
    """The best way to unwrap any of these values at this place."""
    module = site.module
    if configured := evidence.codebase.project.config.unwrap:
        source, _, name = configured.partition(":")
        is_home = evidence.codebase.key_of(module.path).endswith("/" + source.replace(".", "/"))
        helper = Unwrap(name, []) if is_home else Unwrap(*editing.imported(module, source, name))
        if not helper.support or module.path not in evidence.codebase.loaded_with(module.path, source):
            return helper  # else the new import would close a circle
    wrappers = [layer for model in models for layer in layers(model)]
    if accelerator and all(layer.prepared_by for layer in wrappers) and not evidence.once(uses_other_backends):
        return Unwrap(f"{accelerator}.unwrap_model", [])
    for name, function in _helpers_in_scope(evidence, site):
        if all(_unwraps(evidence, function, option) for model in models for option in possible(model)):
            return Unwrap(name, [])
    # A star import would carry the helper into other files, so its name must be free there too.
    importers = evidence.codebase.modules_containing(f"{module.path.stem} import *")
    name = editing.free_name([module, *importers], "unwrap", "unwrap_model", "unwrap_parallel")
    classes = ", ".join(f'"{cls}"' for cls in evidence.once(_wrapper_classes))
    return Unwrap(name, editing.edits_in(module, AddHelper(_HELPER.format(name=name, classes=classes))))


def for_uses(evidence: Evidence, uses: Sequence[Use]) -> Unwrap:
    spellings = {use.accelerator for use in uses}
    accelerator = spellings.pop() if len(spellings) == 1 else None
    everything = evidence.once(_uses_by_node)[uses[0].place.node]
    return choose(evidence, uses[0].place.site, list({use.subject: None for use in everything}), accelerator)


def _uses_by_node(evidence: Evidence) -> dict[ast.AST, list[Use]]:
    return {visits[0].place.node: visits for visits in by_node(evidence.facts(Use))}


def _wrapper_classes(evidence: Evidence) -> list[str]:
    """The helper goes by class names, so it must be told those of the project's own wrappers."""
    wrappers = {layer.wrapper for use in evidence.facts(Use) for layer in layers(use.subject)}
    own = {wrapper.lineage[-1].name for wrapper in wrappers if wrapper.kind != "compiled"}
    return [*_KNOWN_CLASSES, *sorted(own.difference(_KNOWN_CLASSES))]


def _helpers_in_scope(evidence: Evidence, site: Site) -> Iterator[tuple[str, Function]]:
    run, module = evidence.run, site.module
    scope = scopes.scope_of(run, module)
    functions = [above for above in module.ancestors(site.node) if isinstance(above, DEFS)]
    for name, held in [(str(key), value) for key, value in scope.fields.items()]:
        if not (isinstance(held, Function) or (isinstance(held, Imported) and _may_be_a_helper(evidence, held))):
            continue
        helper = scopes.resolve(run, held)
        if not (isinstance(helper, Function) and _takes_one_argument(helper) and _is_short_and_apt(helper)):
            continue
        is_local = helper.module is module
        if is_local and (holds(helper.node, site.node) or (not functions and helper.node.lineno > site.line)):
            continue
        if not any(_binds(module, function, name) for function in functions) and _is_unconditional(module, name):
            yield name, helper


def _may_be_a_helper(evidence: Evidence, imported: Imported) -> bool:
    path = evidence.codebase.file_at(imported.key)
    is_package = path is not None and path.stem == "__init__"
    if is_package and ("wrap" in imported.name or naming.is_launch_like(imported.name) or "model" in imported.name):
        return True
    return path is not None and b"module" in evidence.codebase.project.raw(path)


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


def _unwraps(evidence: Evidence, helper: Function, model: Value) -> bool:
    """Judge a helper by its body: it must give just what `.module` gives, and anything else back."""
    if not isinstance(model, Object):
        return True
    run = evidence.run
    with scopes.elsewhere(run, Frame(helper.module)):
        given = run.choose([Alt(ALWAYS, model)])
        result = calls.enter(run, helper, Arguments(helper.node, [given]), None)
    return set(possible(result)) == set(_one_layer_off(model))


def _one_layer_off(model: Value) -> Iterator[Value]:
    if not isinstance(model, Wrapped):
        yield model
    elif model.wrapper.kind != "compiled":
        yield from possible(model.inner)
    else:
        for inner in possible(model.inner):
            yield from possible(inner.inner) if isinstance(inner, Wrapped) else [model]


def uses_other_backends(evidence: Evidence) -> bool:
    """Whether the project shows that accelerate may give FSDP, DeepSpeed or a compiled model."""
    if any(evidence.codebase.containing(sign) for sign in accelerate.OTHER_BACKENDS):
        return True
    root, pattern = evidence.codebase.project.root, re.compile(accelerate.OTHER_BACKENDS_IN_CONFIG)
    for depth in range(_CONFIG_DEPTH):
        for path in root.glob("[!.]*/" * depth + "*.y*ml"):
            try:
                if pattern.search(path.read_text(errors="replace")):
                    return True
            except OSError:
                continue
    return False


def is_meant_for_an_engine(evidence: Evidence, use: Use) -> bool:
    is_prepared = all(layer.prepared_by for _, layer in use.blocked)
    return use.name in accelerate.ENGINE_NAMES and is_prepared and evidence.once(uses_other_backends)


def is_scripted(evidence: Evidence, site: Site) -> bool:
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
    return in_reach and is_module and bool(evidence.codebase.containing("jit.script("))
