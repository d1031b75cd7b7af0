"""A project's files, each read and parsed when it is first asked for."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ddpfix.project import reading
from ddpfix.project.config import Config, read_config
from ddpfix.project.discovery import group_by_root, list_files
from ddpfix.project.errors import Refused
from ddpfix.project.parsing import parse
from ddpfix.project.patterns import excluded
from ddpfix.project.source import Source
from ddpfix.project.suppression import Suppressions

T = TypeVar("T")
_NOTHING = Source(b"", "")


@dataclass(eq=False, repr=False)
class Project:
    root: Path
    files: list[Path]
    """Every script and notebook that the analysis may see: absolute, and sorted."""
    config: Config
    chosen: set[Path]
    """The files under the paths that were asked for."""
    excluded: set[Path]
    errors: dict[Path, str] = field(default_factory=dict)
    """The files and folders that were refused so far, with the cause."""

    _data: dict[Path, bytes] = field(default_factory=dict)
    _sources: dict[Path, Source] = field(default_factory=dict)
    _trees: dict[Path, ast.Module | None] = field(default_factory=dict)
    _suppressions: dict[Path, Suppressions] = field(default_factory=dict)

    @classmethod
    def load(cls, paths: Sequence[str | Path], rules: Collection[str] | None = None) -> list[Project]:
        """The projects that these paths lie in: as a rule, one. `rules` are those that a configuration may name."""
        projects = []
        for root, targets in group_by_root(paths).items():
            config, listing = read_config(root, rules), list_files(root, targets)
            left_out = excluded([*listing.files, *listing.unreadable], root, config.exclude)
            errors = {folder: cause for folder, cause in listing.unreadable.items() if folder not in left_out}
            projects.append(cls(root, listing.files, config, listing.chosen, left_out, errors))
        return projects

    @classmethod
    def from_texts(cls, root: Path, texts: Mapping[str, str], config: Config | None = None) -> Project:
        """A project that is only in memory, from the content of each file under its relative name."""
        data = {root / name: text.encode() for name, text in texts.items()}
        config = config or Config()
        return cls(root, sorted(data), config, set(data), excluded(data, root, config.exclude), _data=data)

    def edited(self, texts: Mapping[Path, str]) -> Project:
        """The project as it would be read after these files were given this code. The others share their trees."""

        def others(cache: dict[Path, T]) -> dict[Path, T]:
            return {path: value for path, value in cache.items() if path not in texts}

        return replace(
            self,
            errors=others(self.errors),
            _data=self._data | {path: self.source(path).encode(text) for path, text in texts.items()},
            _sources=others(self._sources),
            _trees=others(self._trees),
            _suppressions=others(self._suppressions),
        )

    def covers(self, path: Path) -> bool:
        """Whether this file is reported on."""
        return path in self.chosen and path not in self.excluded

    def raw(self, path: Path) -> bytes:
        """The code as bytes, to search for words without decoding it. Empty if the file cannot be read."""
        return self.text(path).encode(errors="replace") if reading.is_notebook(path) else self._bytes(path)

    def text(self, path: Path) -> str:
        """The Python text that every `Span` refers to. Empty if the file cannot be decoded."""
        return self.source(path).text

    def source(self, path: Path) -> Source:
        return self._once(self._sources, path, lambda: reading.decode(path, self._bytes(path)), _NOTHING)

    def tree(self, path: Path) -> ast.Module | None:
        """None if the file is refused, and then `errors` has the cause."""
        source = self.source(path)
        return None if path in self.errors else self._once(self._trees, path, lambda: parse(source), None)

    def is_parsed(self, path: Path) -> bool:
        return path in self._trees

    def suppressions(self, path: Path) -> Suppressions:
        return self._once(self._suppressions, path, lambda: Suppressions.in_text(self.text(path)), Suppressions())

    def _bytes(self, path: Path) -> bytes:
        return self._once(self._data, path, lambda: reading.read_bytes(path), b"")

    def _once(self, cache: dict[Path, T], path: Path, make: Callable[[], T], if_refused: T) -> T:
        if path not in cache:
            try:
                cache[path] = make()
            except Refused as refusal:
                self.errors.setdefault(path, str(refusal))
                cache[path] = if_refused
        return cache[path]
