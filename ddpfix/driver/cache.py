"""What earlier runs found, in the user's cache folder. If that is damaged or cannot be written, only time is lost."""

from __future__ import annotations

import hashlib
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

import codemods
import ddpfix
from ddpfix.driver.entry_points import EntryPoint, RootResult
from ddpfix.driver.plain_data import Json, decode, encode
from ddpfix.flow.index.codebase import Search
from ddpfix.project import Project

_KEPT_SECONDS = 30 * 24 * 60 * 60
_KEPT_FILES = 200


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@cache
def _version() -> str:
    """Of the code itself, so that a checkout's edits count too."""
    files = sorted(path for package in (ddpfix, codemods) for path in Path(package.__path__[0]).rglob("*.py"))
    stamps = [(path, (status := path.stat()).st_size, status.st_mtime_ns) for path in files]
    return _hash(ddpfix.__version__, sys.version, stamps)


def _read(file: Path) -> Json:
    with suppress(OSError, ValueError):
        checksum, _, body = file.read_bytes().partition(b"\n")
        if checksum.decode() == hashlib.sha256(body).hexdigest():
            return json.loads(body)
    return None


def _write(file: Path, content: Json) -> None:
    """By a rename, so that another run reads the old file or the new one."""
    body = json.dumps(content, separators=(",", ":")).encode()
    with suppress(OSError):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=file.parent, delete=False) as draft:
            draft.write(hashlib.sha256(body).hexdigest().encode() + b"\n" + body)
        os.replace(draft.name, file)


def _drop_old_files(folder: Path) -> None:
    with suppress(OSError):
        files = sorted(((file.stat().st_mtime, file) for file in folder.iterdir()), reverse=True)
        for position, (written, file) in enumerate(files):
            if position >= _KEPT_FILES or written < time.time() - _KEPT_SECONDS:
                file.unlink()


class Cache:
    """Two files for a project and its settings: the last whole answer, and the result of each root."""

    def __init__(self, project: Project, settings: object) -> None:
        self._project = project
        self._stem = (
            user_cache_path("ddpfix", appauthor=False) / "analysis" / _hash(project.root, project.config, settings)
        )
        self._digests = {str(path): project.digest(path) for path in project.files}
        # A new file can change where any import leads, and a launch script bears on every root.
        launch_files = [(path, project.digest(path)) for path in project.launch_files]
        self._layout = _hash(_version(), project.files, sorted(project.links.items()), launch_files)
        self._used: set[str] = set()

    @cached_property
    def _question(self) -> str:
        return _hash(
            self._layout,
            self._digests,
            sorted(map(str, self._project.chosen)),
            sorted(map(str, self._project.excluded)),
        )

    def answer(self) -> Any:
        """What was saved for these very files and paths, if anything."""
        stored = _read(self._stem.with_suffix(".answer"))
        return decode(stored["answer"]) if stored and stored["question"] == self._question else None

    @cached_property
    def _entries(self) -> dict[str, Json]:
        """Those that read nothing which has changed since."""
        stored = _read(self._stem.with_suffix(".roots"))
        if not stored or stored["layout"] != self._layout:
            return {}
        changed = {name for name, digest in self._digests.items() if stored["digests"][name] != digest}
        texts = {Path(name): self._project.raw(Path(name)) for name in changed}

        @cache
        def finds_more(word: str, folder: str) -> bool:
            return any(path.is_relative_to(folder) and os.fsencode(word) in raw for path, raw in texts.items())

        return {
            key: entry
            for key, entry in stored["entries"].items()
            if changed.isdisjoint(entry["files"]) and not any(finds_more(*search) for search in entry["searches"])
        }

    def map(
        self, run_all: Callable[[Sequence[EntryPoint]], list[RootResult]], entries: Sequence[EntryPoint]
    ) -> list[RootResult]:
        """The results of these roots. Only those that are not stored are run."""
        keys = [_hash(encode(entry)) for entry in entries]
        missing = {key: entry for key, entry in zip(keys, entries, strict=True) if key not in self._entries}
        fresh = dict(zip(missing, run_all(list(missing.values())), strict=True))
        for key, result in fresh.items():
            if not result.failures:  # which may come of this run alone, as a lack of memory does
                self._entries[key] = {
                    "files": [str(one) for one in result.inputs if isinstance(one, Path)],
                    "searches": [
                        (one.word, str(part))
                        for one in result.inputs
                        if isinstance(one, Search)
                        for part in one.scope or [self._project.root]
                    ],
                    "result": encode(replace(result, inputs=frozenset())),
                }
        self._used.update(keys)
        return [fresh.get(key) or decode(self._entries[key]["result"]) for key in keys]

    def save(self, answer: object, *, is_whole: bool) -> None:
        """After a run over the whole project, the entries that it did not use are dropped."""
        entries = {key: entry for key, entry in self._entries.items() if key in self._used or not is_whole}
        _write(self._stem.with_suffix(".roots"), {"layout": self._layout, "digests": self._digests, "entries": entries})
        if answer is not None:
            _write(self._stem.with_suffix(".answer"), {"question": self._question, "answer": encode(answer)})
        _drop_old_files(self._stem.parent)
