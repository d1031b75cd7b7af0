"""Where an import leads. A module's *key* is its path without the ending; a package's is its folder's."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import chain, takewhile
from pathlib import Path

from ddpfix import libraries

# A folder or script of one of these names is an example or a shim; `import torch` still means the library.
_NEVER_LOCAL = frozenset({"torch", "os", "sys", "copy", "argparse", "functools", "typing", "numpy", "collections"})


class Resolver:
    def __init__(self, root: Path, files: Iterable[Path], links: Mapping[Path, Path]) -> None:
        """`links` has the further names under which some of the files can be imported."""
        self._root = root
        self._resolved: dict[tuple[Path, str, int], str | None] = {}
        self._files: dict[str, Path] = {}
        self._folders: set[str] = set()
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for name, path in ({path: path for path in files} | dict(links)).items():
            if name.suffix == ".py":
                self._add(self.key_of(name), path)

    def _add(self, key: str, path: Path) -> None:
        self._files[key] = path
        self._by_name[key.rpartition("/")[2]].append(key)
        while (key := key.rpartition("/")[0]) and key not in self._folders:
            self._folders.add(key)

    @staticmethod
    def key_of(path: Path) -> str:
        return path.as_posix().removesuffix(".py").removesuffix("/__init__")

    def file_at(self, key: str) -> Path | None:
        return self._files.get(key)

    def package_of(self, path: Path) -> Path | None:
        """The outermost folder of an unbroken line with an `__init__.py` each."""
        packages = takewhile(lambda folder: self.file_at(folder.as_posix()) == folder / "__init__.py", path.parents)
        return next(reversed(list(packages)), None)

    def exists(self, key: str) -> bool:
        return key in self._files or key in self._folders

    def resolve(self, importer: Path, dotted: str, level: int = 0) -> str | None:
        """The key of the project's module or package that an import names."""
        if (importer, dotted, level) not in self._resolved:
            self._resolved[importer, dotted, level] = self._resolve(importer, dotted, level)
        return self._resolved[importer, dotted, level]

    def _resolve(self, importer: Path, dotted: str, level: int) -> str | None:
        folder = importer.parent.as_posix()
        if level:
            for _ in range(level - 1):
                folder = folder.rpartition("/")[0]
            relative = "/".join([folder, *filter(None, dotted.split("."))])
            return relative if self.exists(relative) else None
        key = self._resolve_absolute(folder, dotted) or self._nearest_script(folder, dotted)
        return None if key == self.key_of(importer) and importer.stem != "__init__" else key

    def _resolve_absolute(self, folder: str, dotted: str) -> str | None:
        if dotted.partition(".")[0] in _NEVER_LOCAL:
            return None
        tail = "/" + dotted.replace(".", "/")
        if folder + tail in self._files:
            return folder + tail
        above = self._root.parent.as_posix()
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
