"""The project's files, parsed on demand, with a record of which ones a piece of work has depended on."""

from __future__ import annotations

import builtins
import os
import re
from collections.abc import Callable, Hashable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from ddpfix import libraries
from ddpfix.flow.index.imports import Resolver
from ddpfix.flow.index.modules import Module, Site
from ddpfix.flow.index.symbols import Import
from ddpfix.project import Project

T = TypeVar("T")
Enters = Callable[[Path], bool]
_LONGEST_REEXPORT = 8
_LARGEST_PACKAGE = 700
_MOST_STARS = 30
"""A file with more is a catalogue, as of a library's models, and looking through it would read them all."""
_STAR_IMPORT = re.compile(rb"import[\s\\]*\*")


class Search(NamedTuple):
    """A search of the bytes for `word`, among some files and the folders that are named. None means everywhere."""

    word: str
    scope: tuple[Path, ...] | None

    def covers(self, path: Path) -> bool:
        return self.scope is None or any(path.is_relative_to(part) for part in self.scope)


class Codebase:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.resolver = Resolver(project.root, project.files, project.links)
        self.inputs: set[Path | Search] = set()
        """What the running piece of work has read."""
        self._modules: dict[Path, Module | None] = {}
        self._memo: dict[Hashable, tuple[Any, frozenset[Path | Search]]] = {}
        self._below: dict[Path, list[Path]] = {}
        self._libraries: dict[Path, Path | None] = {}
        self.size = 0
        """How much text it holds the trees of."""
        self.parsed: set[Path] = set()

    def memoised(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Compute something of the files once. Whoever asks for it again depends on the same inputs."""
        entry = self._memo.get(key)
        if entry is None:
            outer, self.inputs = self.inputs, set()
            try:
                entry = self._memo[key] = compute(), frozenset(self.inputs)
            finally:
                self.inputs = outer
        self.inputs |= entry[1]
        return cast("T", entry[0])

    def module(self, path: Path | None) -> Module | None:
        if path is None:
            return None
        self.inputs.add(path)
        if path not in self._modules:
            tree = self.project.tree(path)
            self.size += len(self.project.text(path))
            self.parsed.add(path)
            self._modules[path] = Module(path, self.project.text(path), tree) if tree else None
        return self._modules[path]

    def module_if(self, path: Path, test: Callable[[Module], bool]) -> Module | None:
        """The test looks at no other file. If it fails, a tree that was made only for it is freed."""
        is_new, module = path not in self._modules, self.module(path)
        if module is None or test(module):
            return module
        if is_new:
            self.size -= len(module.text)
            del self._modules[path]
            self.project.forget(path)
        return None

    def module_at(self, key: str | None) -> Module | None:
        return self.module(self.resolver.file_at(key or ""))

    def raw(self, path: Path) -> bytes:
        """The bytes of a file, to tell whether it need be parsed."""
        self.inputs.add(path)
        return self.project.raw(path)

    def may_mention(self, path: Path, word: str) -> bool:
        return self.memoised((path, "mentions", word), lambda: os.fsencode(word) in self.raw(path))

    def may_export(self, path: Path, name: str) -> bool:
        has_star = self.memoised((path, "star"), lambda: bool(_STAR_IMPORT.search(self.raw(path))))
        return has_star or self.may_mention(path, name)

    def files_below(self, part: Path) -> list[Path]:
        if part not in self._below:
            prefix = f"{part}{os.sep}"
            self._below[part] = [path for path in self.project.files if f"{path}{os.sep}".startswith(prefix)]
        return self._below[part]

    def is_library(self, package: Path) -> bool:
        """Whether a package has too many files for each script that imports it to go through."""
        return len(self.files_below(package)) > _LARGEST_PACKAGE

    def library_of(self, path: Path) -> Path | None:
        if path not in self._libraries:
            package = self.resolver.package_of(path)
            self._libraries[path] = package if package and self.is_library(package) else None
        return self._libraries[path]

    def counts_as_installed(self, path: Path, user: Path) -> bool:
        """Whether a file is in a large library that the other is outside of."""
        return self.library_of(path) not in (None, self.library_of(user))

    def search(self, word: str, scope: tuple[Path, ...] | None = None) -> list[Path]:
        """The files that are worth parsing to find a word."""

        def compute(part: Path) -> list[Path]:
            needle = os.fsencode(word)
            found = [path for path in self.files_below(part) if needle in self.project.raw(path)]
            self.inputs.update([*found, Search(word, (part,))])
            return found

        parts = (self.project.root,) if scope is None else scope
        found = [self.memoised((word, part), partial(compute, part)) for part in parts]
        return found[0] if len(found) == 1 else sorted({path for paths in found for path in paths}, key=str)

    def lookup(
        self, module: Module, parts: tuple[str, ...], enters: Enters | None = None, depth: int = 0
    ) -> list[Site] | str:
        """The definitions that a dotted name starts with, through imports; or its full name, if it is a library's.

        `enters` tells which files to look into, if not all.
        """
        if parts[0] in module.definitions:
            return [Site(module, node) for node in module.definitions[parts[0]]]
        if depth > _LONGEST_REEXPORT:
            return []
        if imported := module.imports.get(parts[0]):
            return self._follow(module, imported, (*filter(None, [imported.name]), *parts[1:]), enters, depth)
        for star in (
            reversed(module.stars) if len(module.stars) <= _MOST_STARS and not hasattr(builtins, parts[0]) else ()
        ):
            found = self._follow(module, star, parts, enters, depth + 2)
            if found and (isinstance(found, list) or libraries.meaning_of(found)):
                return found
        return []

    def _follow(
        self, importer: Module, imported: Import, parts: tuple[str, ...], enters: Enters | None, depth: int
    ) -> list[Site] | str:
        resolver = self.resolver
        key = resolver.resolve(importer.path, imported.module, imported.level)
        if key is None:
            return [] if imported.level else ".".join([imported.module, *parts])
        while len(parts) > 1 and resolver.exists(f"{key}/{parts[0]}"):
            key, parts = f"{key}/{parts[0]}", parts[1:]
        path = resolver.file_at(key)
        is_worth_parsing = path and parts and self.may_export(path, parts[0]) and (enters is None or enters(path))
        module = self.module(path) if is_worth_parsing else None
        return self.lookup(module, parts, enters, depth + 1) if module else []

    def imported_by(self, module: Module) -> list[str]:
        """The keys of the project's modules and packages that a file imports, anywhere in it."""
        resolver, found = self.resolver, dict[str, None]()
        for _, one in module.all_imports:
            if key := resolver.resolve(module.path, one.module, one.level):
                found[below if resolver.exists(below := f"{key}/{one.name}") else key] = None
        return list(found)

    def loaded_with(self, importer: Path, dotted: str) -> set[Path]:
        """The project's module that a file would import by this name, and those that it imports in turn."""
        found: set[Path] = set()
        pending = [self.resolver.resolve(importer, dotted)]
        while pending:
            module = self.module_at(key := pending.pop())
            if key and module and module.path not in found:
                found.add(module.path)
                pending += self.imported_by(module)
                if not importer.is_relative_to(package := key.rpartition("/")[0]):  # else that is loaded already
                    pending.append(package)
        return found
