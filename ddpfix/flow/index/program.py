"""The files that one root may run. Searches stay within them, so that an unrelated script changes no result."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, chain_of, identifier_of, last_name


class Program:
    """A root's file, the modules that it imports, and the whole of each package that it imports from.

    Packages count whole because registries and configuration files pick from them by name.
    """

    def __init__(self, codebase: Codebase, start: Module) -> None:
        self.codebase = codebase
        self.start = start
        self._parts: set[Path] = set()
        self._pending = [start]
        self._added = {start}

    def add(self, module: Module) -> None:
        """Count in a module that the root has loaded, with what it imports."""
        if module not in self._added:
            self._added.add(module)
            self._pending.append(module)

    @property
    def parts(self) -> tuple[Path, ...]:
        """Its top-level packages, and the modules that are in none."""
        codebase = self.codebase
        while self._pending:
            module = self._pending.pop()
            self._parts.add(self._package_of(module.path) or module.path)
            for key in codebase.memoised((module, "imports"), partial(codebase.imported_by, module)):
                path = codebase.resolver.file_at(key) or Path(key, "__init__.py")
                if package := self._package_of(path):
                    self._parts.add(package)
                elif loose := codebase.module_at(key):
                    self.add(loose)
        return tuple(sorted(self._parts))

    def _package_of(self, path: Path) -> Path | None:
        """The top-level package of a file. A folder that the root's file is in counts only with an `__init__.py`."""
        codebase, folder, found = self.codebase, path.parent, None
        while folder != codebase.project.root and folder != folder.parent:
            is_package = codebase.resolver.file_at(folder.as_posix()) == folder / "__init__.py"
            if not is_package and (found or self.start.path.is_relative_to(folder)):
                break
            folder, found = folder.parent, folder
        return found

    def covers(self, path: Path) -> bool:
        return any(path.is_relative_to(part) for part in self.parts)

    def modules_with(self, word: str) -> Iterator[Module]:
        """The modules that may spell a word. Look in their trees to be sure."""
        return filter(None, map(self.codebase.module, self.codebase.search(word, self.parts)))

    def neighbours_with(self, word: str) -> Iterator[Module]:
        """The same, also among the files below the root's folder, which a path in a setting may name."""
        return filter(
            None, map(self.codebase.module, self.codebase.search(word, (*self.parts, self.start.path.parent)))
        )

    def find(self, name: str) -> Iterator[Site]:
        """The nodes that spell a name."""
        return (Site(module, node) for module in self.modules_with(name) for node in module.find(name))

    def strings(self, part: str) -> Iterator[Site]:
        return (Site(module, node) for module in self.modules_with(part) for node in module.strings(part))

    def stores_of(self, name: str) -> Iterator[Site]:
        """The assignments to an attribute of this name, on any object."""
        for site in self.find(name):
            if isinstance(site.node, ast.Attribute) and isinstance(site.node.ctx, ast.Store):
                yield site

    def definitions_of(self, name: str) -> Iterator[Site]:
        """The functions and methods of this name."""
        for module in self.modules_with(f"def {name}"):
            yield from (Site(module, node) for node in module.find(name) if isinstance(node, DEFS))

    def calls_of(self, function: Site) -> list[Site]:
        """The calls of a function anywhere in the project; of a method, by its name, in the files that may have one."""
        return self.codebase.memoised((function, "calls", self.parts), lambda: list(self._calls_of(function)))

    def _calls_of(self, function: Site) -> Iterator[Site]:
        codebase, name = self.codebase, identifier_of(function.node)
        is_plain = function.module.scope_of(function.node) is function.module.tree
        is_method = isinstance(function.module.scope_of(function.node), ast.ClassDef)
        paths = codebase.search(name) if name and (is_plain or is_method) else [function.module.path]
        for module in filter(None, map(codebase.module, paths)):
            if is_method and not Program(codebase, module).covers(function.module.path):
                continue
            for node in module.find(name or ""):
                call = module.parent(node)
                if not (isinstance(call, ast.Call) and call.func is node):
                    continue
                meant = codebase.lookup(module, parts) if (parts := chain_of(node)) else []
                if is_plain:
                    fits = isinstance(meant, list) and function in meant
                elif isinstance(node, ast.Attribute):
                    fits = is_method and isinstance(meant, list) and last_name(node.value) != "super"
                else:
                    fits = not is_method
                if fits:
                    yield Site(module, call)
