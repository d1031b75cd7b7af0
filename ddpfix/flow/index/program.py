"""The files that one root may run. Searches stay within them, so that an unrelated script changes no result."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ddpfix.flow.index.codebase import Codebase
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.syntax import DEFS, chain_of, identifier_of, last_name

_FEW_FILES = 12


class Program:
    """A root's file, the modules that it imports, and the whole of each package that it imports from.

    Packages count whole because registries and configuration files pick from them by name. But a word that is all
    over a library is looked for only in the modules that the root has loaded.
    """

    def __init__(self, codebase: Codebase, start: Module) -> None:
        self.codebase = codebase
        self.start = start
        self._parts: set[Path] = set()
        self._sorted: tuple[Path, ...] = ()
        self._pending = [start]
        self._added = {start: None}
        self._own_folders = frozenset(folder for folder in start.path.parents if not self._is_package(folder))

    def _is_package(self, folder: Path) -> bool:
        file = self.codebase.resolver.file_at(folder.as_posix())
        return file is not None and file.stem == "__init__"

    def add(self, module: Module) -> None:
        """Count in a module that the root has loaded, with what it imports."""
        if module not in self._added:
            self._added[module] = None
            self._pending.append(module)

    @property
    def parts(self) -> tuple[Path, ...]:
        """Its top-level packages, and the modules that are in none."""
        while self._pending:
            module = self._pending.pop()
            key = module, "parts", self._own_folders
            parts, loose = self.codebase.memoised(key, partial(self._parts_of, module))
            for other in loose:
                self.add(other)
            if not parts <= self._parts:
                self._parts |= parts
                self._sorted = tuple(sorted(self._parts))
        return self._sorted

    @property
    def own_parts(self) -> tuple[Path, ...]:
        """Without the large libraries that the root is outside of, which count as installed."""
        start, is_library = self.start.path, self.codebase.is_library
        return tuple(part for part in self.parts if not is_library(part) or start.is_relative_to(part))

    def _parts_of(self, module: Module) -> tuple[set[Path], list[Module]]:
        """The parts that a module brings, and the modules outside any package that it imports."""
        codebase, parts, loose = self.codebase, {self._package_of(module.path) or module.path}, []
        for key in codebase.imported_by(module):
            if package := self._package_of(codebase.resolver.file_at(key) or Path(key, "__init__.py")):
                parts.add(package)
            elif other := codebase.module_at(key):
                loose.append(other)
        return parts, loose

    def _package_of(self, path: Path) -> Path | None:
        """The top-level package of a file. A folder that the root's file is in counts only with an `__init__.py`."""
        found = None
        for folder in path.parents:
            is_outside = folder == self.codebase.project.root or folder in self._own_folders
            if is_outside or (found and not self._is_package(folder)):
                break
            found = folder
        return found

    def covers(self, path: Path) -> bool:
        return any(path.is_relative_to(part) for part in self.parts)

    def modules_with(self, word: str) -> Iterator[Module]:
        """The modules that may spell a word. Look in their trees to be sure."""
        return self._search(word, self.parts)

    def own_modules_with(self, word: str) -> Iterator[Module]:
        return self._search(word, self.own_parts)

    def neighbours_with(self, word: str) -> Iterator[Module]:
        """The same, also among the files below the root's folder, which a path in a setting may name."""
        return self._search(word, (*self.parts, self.start.path.parent))

    def is_all_over(self, word: str) -> bool:
        """Whether a search for this word sees only a part of a library."""
        return any(self._is_all_over(word, part) for part in self.parts)

    def _is_all_over(self, word: str, part: Path) -> bool:
        return self.codebase.is_library(part) and len(self.codebase.search(word, (part,))) > _FEW_FILES

    def _search(self, word: str, parts: tuple[Path, ...]) -> Iterator[Module]:
        paths = self.codebase.search(word, parts)
        if any(self._is_all_over(word, part) for part in parts):
            whole = self.codebase.search(word, tuple(part for part in parts if not self._is_all_over(word, part)))
            paths = sorted({module.path for module in self._added}.intersection(paths).union(whole))
        return filter(None, map(self.codebase.module, paths))

    def find(self, name: str) -> Iterator[Site]:
        """The nodes that spell a name."""
        return (Site(module, node) for module in self.modules_with(name) for node in module.find(name))

    def strings(self, part: str) -> Iterator[Site]:
        return (Site(module, node) for module in self.modules_with(part) for node in module.strings(part))

    def stores_of(self, name: str) -> Iterator[Site]:
        """The assignments to an attribute of this name, on any object."""

        def compute() -> list[Site]:
            found = self.find(name)
            return [one for one in found if isinstance(one.node, ast.Attribute) and type(one.node.ctx) is ast.Store]

        return iter(self.codebase.memoised((name, "stores", *self.modules_with(name)), compute))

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
