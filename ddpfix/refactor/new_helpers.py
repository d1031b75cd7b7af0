"""The source of the helpers that fixes add. It runs on Python 3.7."""

from __future__ import annotations

import ast
from collections.abc import Collection

from codemods.edits import AddImport
from ddpfix import libraries
from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Module
from ddpfix.refactor import editing
from ddpfix.refactor.importing import Importer
from ddpfix.refactor.unwrapping import Shape

TORCHS = {"DataParallel": "nn.DataParallel", "DistributedDataParallel": "nn.parallel.DistributedDataParallel"}

_UNWRAP = '''\
def {name}(model):
    """Return the model inside a (Distributed)DataParallel wrapper, else `model` itself."""
    if isinstance(model, ({dp}, {ddp})):
        return model.module
    return model
'''
_UNWRAP_BY_NAME = '''\
def {name}(model):
    """Return the model inside a (Distributed)DataParallel wrapper, else `model` itself."""
    inner = model._orig_mod if type(model).__name__ == "OptimizedModule" else model
    for cls in type(inner).__mro__:
        if cls.__name__ in ({classes}):
            return inner.module
    return model
'''
_THROUGH = '''\
def {name}(model, method):
    """Return a method of the model that runs inside DDP's forward, so that its gradients are averaged."""
    model = getattr(model, "_orig_mod", model)
    if not isinstance(model, {ddp}):
        return getattr(model.module if isinstance(model, {dp}) else model, method)

    def call(*args, **kwargs):
        inner, stand_in = model.module, {module}()
        stand_in.inner, stand_in.named_buffers = inner, inner.named_buffers  # DDP looks buffers up by name
        stand_in.forward = lambda name: getattr(inner, name)(*args, **kwargs)
        model.module = stand_in
        try:
            return model(method)
        finally:
            model.module = inner

    return call
'''


def torch_name(codebase: Codebase, module: Module | None, below: str) -> tuple[str, list[AddImport]]:
    """The shortest way for a file to spell `torch.{below}`, and the import that it needs for that."""
    wanted, found = f"torch.{below}", []
    for name, one in Importer(codebase, module).top_imports if module else ():
        top = name.partition(".")[0]
        dotted = top if "." in name else one.dotted
        if module and not editing.is_rebound(module, top):
            if libraries.meaning_of(wanted) is not None and libraries.meaning_of(dotted) is libraries.meaning_of(
                wanted
            ):
                found.append(top)
            elif f"{wanted}.".startswith(f"{dotted}."):
                found.append(top + wanted.removeprefix(dotted))
    return (min(found, key=len), []) if found else (wanted, [AddImport("import torch")])


def _filled(codebase: Codebase, module: Module | None, source: str, name: str) -> tuple[str, list[AddImport]]:
    names = {
        key: torch_name(codebase, module, below) for key, below in zip(("dp", "ddp"), TORCHS.values(), strict=True)
    }
    if "{module}" in source:
        names["module"] = torch_name(codebase, module, "nn.Module")
    code = source.format(name=name, **{key: spelt for key, (spelt, _) in names.items()})
    return code, [edit for _, edits in names.values() for edit in edits]


def unwrap(
    codebase: Codebase, module: Module | None, name: str, shapes: Collection[Shape]
) -> tuple[str, list[AddImport]]:
    """The shortest helper for these wrappers. Those that are not torch's are told by name, which needs no import."""
    parallel = [(index, shell) for shape in shapes for index, shell in enumerate(shape[:2]) if shell.is_parallel]
    if all(shell.is_torchs and not index for index, shell in parallel):
        return _filled(codebase, module, _UNWRAP, name)
    classes = [*TORCHS, *sorted({shell.classes[-1] for _, shell in parallel} - TORCHS.keys())]
    return _UNWRAP_BY_NAME.format(name=name, classes=", ".join(f'"{cls}"' for cls in classes)), []


def through(codebase: Codebase, module: Module | None, name: str) -> tuple[str, list[AddImport]]:
    return _filled(codebase, module, _THROUGH, name)


def is_through(module: Module, node: ast.AST) -> bool:
    """Whether a function is the one that an earlier run added, however it has been named and formatted since."""
    used = module.references(node)
    is_apt = isinstance(node, ast.FunctionDef) and len(node.args.args) == 2 and "DistributedDataParallel" in used.names
    return is_apt and used.stored >= {"module", "named_buffers", "forward"}
