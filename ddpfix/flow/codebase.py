"""The project's files: text search, parsing on demand, and where an import leads."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from ddpfix import libraries
from ddpfix.flow.modules import Module, statements
from ddpfix.project import Project

# The first two start with a literal, which `re` finds fast.
_IMPORTED = re.compile(rb"import (\([^)]*\)|[^\n]*)")
_DEFINED = re.compile(rb"def ([^(\n]+)\(")
_WORD = re.compile(rb"[A-Za-z_]\w*")
# A folder or script of one of these names is an example or a shim; `import torch` still means the library.
_NEVER_LOCAL = frozenset({"torch", "os", "sys", "copy", "argparse", "functools", "typing", "numpy", "collections"})


class Codebase:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._modules: dict[Path, Module | None] = {}
        self._searches: dict[str, list[Path]] = {}
        self._resolved: dict[tuple[str, str], str | None] = {}
        self._files: dict[str, Path] = {}
        """Each importable file, by its path without the ending; a package's is its folder's."""
        self._folders: set[str] = set()
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for path in project.files:
            if path.suffix == ".py":
                self._add(path)

    def _add(self, path: Path) -> None:
        key = self.key_of(path)
        self._files[key] = path
        self._by_name[key.rpartition("/")[2]].append(key)
        while (key := key.rpartition("/")[0]) and key not in self._folders:
            self._folders.add(key)

    @staticmethod
    def key_of(path: Path) -> str:
        return path.as_posix().removesuffix(".py").removesuffix("/__init__")

    def module(self, path: Path) -> Module | None:
        if path not in self._modules:
            tree = self.project.tree(path)
            self._modules[path] = Module(path, self.project.text(path), tree) if tree else None
        return self._modules[path]

    def file_at(self, key: str) -> Path | None:
        return self._files.get(key)

    def exists(self, key: str) -> bool:
        return key in self._files or key in self._folders

    def resolve(self, importer: Path, dotted: str, level: int = 0) -> str | None:
        """The key of the project's module or package that an import names."""
        folder = importer.parent.as_posix()
        if level:
            for _ in range(level - 1):
                folder = folder.rpartition("/")[0]
            relative = "/".join([folder, *filter(None, dotted.split("."))])
            return relative if self.exists(relative) else None
        if (folder, dotted) not in self._resolved:
            self._resolved[folder, dotted] = self._resolve_absolute(folder, dotted) or self._nearest_script(
                folder, dotted
            )
        key = self._resolved[folder, dotted]
        return None if key == self.key_of(importer) and importer.stem != "__init__" else key

    def _resolve_absolute(self, folder: str, dotted: str) -> str | None:
        if dotted.partition(".")[0] in _NEVER_LOCAL:
            return None
        tail = "/" + dotted.replace(".", "/")
        if folder + tail in self._files:
            return folder + tail
        above = self.project.root.parent.as_posix()
        nearby = []
        while len(folder) >= len(above) and folder:
            nearby += [folder + tail, f"{folder}/src{tail}"]
            folder = folder.rpartition("/")[0]
        # A folder that is itself in a package is not on the path, unless nothing else fits.
        importable = [key for key in nearby if key.removesuffix(tail) not in self._files]
        elsewhere = [
            key
            for key in self._by_name.get(dotted.rpartition(".")[2], ())
            if key.endswith(tail)
            and key.removesuffix(tail) not in self._files
            and ("." in dotted or key in self._folders)
        ]
        for key in (*importable, *(elsewhere if len(elsewhere) == 1 else ())):
            if key in self._files:
                return key
        folders = (key for key in nearby if key in self._folders and not key.startswith(above + tail))
        in_packages = (key for key in nearby[2:] if key in self._files and "." in dotted)
        return next(chain(folders, in_packages), None)

    def _nearest_script(self, folder: str, name: str) -> str | None:
        """A module that only `PYTHONPATH` or `sys.path` can bring within reach: the one nearest to the importer."""
        if name in sys.stdlib_module_names or name in _NEVER_LOCAL or name in libraries.PACKAGES:
            return None
        scripts = [key for key in self._by_name.get(name, ()) if key.rpartition("/")[0] not in self._files]
        shared = [len(os.path.commonpath([folder, key])) for key in scripts]
        return scripts[shared.index(max(shared))] if shared and shared.count(max(shared)) == 1 else None

    def loaded_with(self, importer: Path, dotted: str) -> set[Path]:
        """The project's module that a file would import by this name, and those that it imports in turn."""
        found: set[Path] = set()
        pending = [self.resolve(importer, dotted)]
        while pending:
            key = pending.pop()
            path = self._files.get(key or "")
            if key and path and path not in found and (module := self.module(path)):
                found.add(path)
                pending += self._imported_by(module)
                if not importer.is_relative_to(package := key.rpartition("/")[0]):  # else that is loaded already
                    pending.append(package)
        return found

    def _imported_by(self, module: Module) -> Iterator[str | None]:
        for line in statements(module.tree.body):
            if isinstance(line, ast.Import):
                yield from (self.resolve(module.path, alias.name) for alias in line.names)
            elif isinstance(line, ast.ImportFrom) and (key := self.resolve(module.path, line.module or "", line.level)):
                yield from (key, *(f"{key}/{alias.name}" for alias in line.names))

    def containing(self, text: str) -> list[Path]:
        """The files in which this text occurs."""
        if text not in self._searches:
            needle = os.fsencode(text)
            self._searches[text] = [path for path, raw in self.contents if needle in raw]
        return self._searches[text]

    def defining(self, name: str) -> list[Path]:
        """The files that define a function or a method of this name."""
        return self._definers.get(os.fsencode(name), [])

    @cached_property
    def _definers(self) -> dict[bytes, list[Path]]:
        index: dict[bytes, list[Path]] = defaultdict(list)
        for path, raw in self.contents:
            for name in set(_DEFINED.findall(raw)):
                index[name].append(path)
        return index

    def modules_containing(self, text: str) -> list[Module]:
        return [module for path in self.containing(text) if (module := self.module(path))]

    @cached_property
    def contents(self) -> list[tuple[Path, bytes]]:
        return [(path, self.project.raw(path)) for path in self.project.files]

    @cached_property
    def _importers(self) -> dict[bytes, list[Path]]:
        index: dict[bytes, list[Path]] = defaultdict(list)
        for path, raw in self.contents:
            names = b" ".join(_IMPORTED.findall(raw))
            for word in {*_WORD.findall(names), *([b"*"] if b"*" in names else [])}:
                index[word].append(path)
        return index

    def users_of(self, module: Module, names: Iterable[str]) -> set[Path]:
        """The files that may import one of a module's names: directly, with a star, or through the module."""
        holders = {os.fsencode(part) for part in self.key_of(module.path).split("/")[-2:]} | {b"*"}
        found: set[Path] = set()
        for name in map(str.encode, names):
            found.update(self._importers.get(name, ()))
            for holder in holders:
                needle = name + b"(" if holder == b"*" else b"." + name
                found.update(path for path in self._importers.get(holder, ()) if needle in self.project.raw(path))
        return found
