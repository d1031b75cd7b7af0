"""A project's files, each read and parsed when it is first asked for."""

from __future__ import annotations

import ast
import hashlib
from bisect import insort
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from ddpfix.project import reading
from ddpfix.project.config import Config, read_config
from ddpfix.project.discovery import Listing, list_files, list_names
from ddpfix.project.errors import Refused
from ddpfix.project.notebook import Notebook
from ddpfix.project.parsing import parse
from ddpfix.project.patterns import Exclude
from ddpfix.project.roots import Roots, group_by_roots, outer_settings
from ddpfix.project.source import MAX_CODE_BYTES, Source, line_end_counts, plain_line_ends
from ddpfix.project.suppression import Suppressions
from ddpfix.project.written_scripts import InNotebook, may_write_scripts, path_for

T = TypeVar("T")
_NOTHING = Source(b"", "")


@dataclass(eq=False, repr=False)
class Project:
    root: Path
    files: list[Path]
    """Every script and notebook that the analysis may see: absolute, and sorted. Some are only in a notebook."""
    config: Config
    settings_file: Path
    """The `pyproject.toml` that `config` comes from, which need not exist."""
    chosen: set[Path]
    """The project's own files under the paths that were asked for."""
    excluded: set[Path]
    errors: dict[Path, str]
    """The files and folders that were refused so far, with the cause."""
    _listing: Listing
    _excludes: list[Exclude]
    created: frozenset[Path] = frozenset()
    """The files that `edited` has added."""

    _in_notebooks: dict[Path, InNotebook] = field(default_factory=dict)
    _data: dict[Path, bytes] = field(default_factory=dict)
    _digests: dict[Path, str] = field(default_factory=dict)
    _sources: dict[Path, Source] = field(default_factory=dict)
    _trees: dict[Path, ast.Module | None] = field(default_factory=dict)
    _suppressions: dict[Path, Suppressions] = field(default_factory=dict)

    @classmethod
    def load(
        cls, paths: Sequence[str | Path], rules: Collection[str] | None = None, exclude: Sequence[str] = ()
    ) -> list[Project]:
        """The projects that these paths lie in: as a rule, one. `rules` are those that a configuration may name."""
        projects = []
        for roots, targets in group_by_roots(paths).items():
            config = read_config(roots.settings, rules)
            config = replace(config, exclude=(*config.exclude, *exclude))
            patterns = {folder: read_config(folder).exclude for folder in outer_settings(roots)}
            projects.append(cls._of(roots, config, list_files(roots, targets), patterns, {}))
        return projects

    @classmethod
    def from_texts(cls, root: Path, texts: Mapping[str, str], config: Config | None = None) -> Project:
        """A project that is only in memory, from the content of each file under its relative name."""
        data = {root / name: text.encode() for name, text in texts.items()}
        return cls._of(Roots(root, root), config or Config(), list_names(root, data), {}, data)

    @classmethod
    def _of(
        cls,
        roots: Roots,
        config: Config,
        listing: Listing,
        outer_patterns: Mapping[Path, Sequence[str]],
        data: dict[Path, bytes],
    ) -> Project:
        patterns = {**outer_patterns, roots.settings: config.exclude}
        excludes = [Exclude(folder, lines) for folder, lines in patterns.items() if lines]
        known = [*listing.files, *listing.unreadable, *listing.dangling]
        excluded = {path for exclude in excludes for path in known if exclude.matches(path)}
        errors = {folder: cause for folder, cause in listing.unreadable.items() if folder not in excluded}
        files, chosen, settings = list(listing.files), set(listing.chosen), roots.settings / "pyproject.toml"
        project = cls(roots.project, files, config, settings, chosen, excluded, errors, listing, excludes, _data=data)
        for notebook in filter(reading.is_notebook, listing.files):
            project._add_scripts_of(notebook)
        return project

    def edited(self, texts: Mapping[Path, str]) -> Project:
        """The project as it would be read after these files were given this code. The others share their trees.

        A path that is not among `files` becomes a new file.
        """
        new = set(texts).difference(self.files)
        data = {path: texts[path].replace("\n", self._line_end_near(path)).encode() for path in new}
        for path in texts.keys() - new:
            source, file = self.source(path), self.on_disk(path)
            data[file] = (replace(source, data=data[file]) if file in data else source).encode(texts[path])
        changed = data.keys() | {script for script, place in self._in_notebooks.items() if place.notebook in data}

        def others(cache: dict[Path, T]) -> dict[Path, T]:
            return {path: value for path, value in cache.items() if path not in changed}

        return replace(
            self,
            files=sorted([*self.files, *new]) if new else self.files,
            chosen=self.chosen | new,
            created=self.created | new,
            errors=others(self.errors),
            _data=self._data | data,
            _digests=others(self._digests),
            _sources=others(self._sources),
            _trees=others(self._trees),
            _suppressions=others(self._suppressions),
        )

    @property
    def links(self) -> Mapping[Path, Path]:
        """The further names under which one of `files` can be imported, through a link to it or to a folder."""
        return self._listing.links

    @property
    def launch_files(self) -> list[Path]:
        """The files that may say how scripts are launched: shell and SLURM scripts, Makefiles, docs and YAML."""
        return self._listing.launch_files

    def launch_text(self, path: Path) -> str:
        """One of `launch_files`, with "\\n" for every line end."""
        return plain_line_ends(self._bytes(path).decode("utf-8-sig", "replace"))

    def on_disk(self, path: Path) -> Path:
        """The file that holds this code: the path itself, or the notebook with the cell that would write it."""
        return self._in_notebooks[path].notebook if path in self._in_notebooks else path

    def covers(self, path: Path) -> bool:
        """Whether this file is reported on."""
        return path in self.chosen and path not in self.excluded

    def may_edit(self, path: Path) -> bool:
        """Whether a fix may change this file, or create it if it is not among `files`."""
        return self.why_not_editable(path) is None

    def why_not_editable(self, path: Path) -> str | None:
        """The end of a sentence: "the fix would edit PATH, which ..."."""
        if path in self.excluded:
            return "the configuration excludes"
        if path in self.chosen:
            return "is marked ignore-file" if self.suppressions(path).whole_file else None
        if path in self.files:
            return "is outside the paths that were given"
        if any(exclude.matches(path) for exclude in self._excludes):
            return "the configuration excludes"
        return self._listing.why_not_new(path)

    def warnings(self) -> Iterator[tuple[Path, str]]:
        """What is passed over in the files that are reported on."""
        yield from sorted(pair for pair in self._listing.dangling.items() if pair[0] not in self.excluded)
        for path in filter(reading.is_notebook, self.files):
            yield from ((path, warning) for warning in (self.source(path).warnings if self.covers(path) else ()))

    def digest(self, path: Path) -> str:
        """A hash of the very bytes that `text` or `launch_text` is made from."""
        if path not in self._digests:
            self._digests[path] = hashlib.sha256(self._bytes(self.on_disk(path))).hexdigest()
        return self._digests[path]

    def raw(self, path: Path) -> bytes:
        """The code as bytes, to search for words without decoding it. Empty if the file cannot be read."""
        is_json = path in self._in_notebooks or reading.is_notebook(path)
        return self.text(path).encode(errors="replace") if is_json else self._bytes(path)

    def text(self, path: Path) -> str:
        """The Python text that every `Span` refers to. Empty if the file cannot be decoded."""
        return self.source(path).text

    def source(self, path: Path) -> Source:
        return self._once(self._sources, path, lambda: self._decode(path), _NOTHING)

    def tree(self, path: Path) -> ast.Module | None:
        """None if the file is refused, and then `errors` has the cause."""
        source = self.source(path)
        return None if path in self.errors else self._once(self._trees, path, lambda: parse(source), None)

    def forget(self, path: Path) -> None:
        """Free a file's text and tree. They are made again if they are asked for."""
        self._sources.pop(path, None)
        self._trees.pop(path, None)

    def suppressions(self, path: Path) -> Suppressions:
        return self._once(self._suppressions, path, lambda: Suppressions.in_text(self.text(path)), Suppressions())

    def _decode(self, path: Path) -> Source:
        if path not in self._in_notebooks:
            return reading.decode(path, self._bytes(path))
        notebook, position = self._in_notebooks[path]
        scripts = self._scripts_in(notebook)
        if position >= len(scripts):
            raise Refused("its cell is no longer Python")
        return scripts[position][1]

    def _scripts_in(self, notebook: Path) -> list[tuple[str, Notebook]]:
        source = self.source(notebook)
        return source.scripts if isinstance(source, Notebook) else []

    def _add_scripts_of(self, notebook: Path) -> None:
        scripts = self._scripts_in(notebook) if may_write_scripts(self._bytes(notebook)) else []
        for position, (name, _) in enumerate(scripts):
            path = path_for(name, notebook, self.root, self.files)
            self._in_notebooks[path] = InNotebook(notebook, position)
            insort(self.files, path)
            if notebook in self.excluded:
                self.excluded.add(path)
            if notebook in self.chosen and not self.suppressions(notebook).whole_file:
                self.chosen.add(path)

    def _line_end_near(self, path: Path) -> str:
        """The commonest in the scripts of the nearest folder that has any."""
        scripts = [file for file in self._listing.files if file.suffix == ".py"]
        below = ([file for file in scripts if file.is_relative_to(folder)] for folder in path.parents)
        counts = Counter({"\n": 0})
        for file in next(filter(None, below), []):
            counts.update(line_end_counts(self._bytes(file).decode("latin-1")))
        return counts.most_common(1)[0][0]

    def _bytes(self, path: Path) -> bytes:
        return self._once(self._data, path, lambda: self._read(path), b"")

    def _read(self, path: Path) -> bytes:
        """A launch file is only a hint, so it is no error if it is unreadable or huge."""
        is_hint = str(path) in self._listing.launch and path not in self.chosen
        return reading.head_of(str(path), MAX_CODE_BYTES) if is_hint else reading.read_bytes(path)

    def _once(self, cache: dict[Path, T], path: Path, make: Callable[[], T], if_refused: T) -> T:
        if path not in cache:
            try:
                cache[path] = make()
            except Refused as refusal:
                self.errors.setdefault(path, str(refusal))
                cache[path] = if_refused
        return cache[path]
