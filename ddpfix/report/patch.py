"""`apply --dry-run --format diff`: a unified diff of the files' very bytes, which `git apply` takes."""

from __future__ import annotations

import io
import os
from collections.abc import Collection, Iterable, Iterator
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from codemods.lines import align
from ddpfix.project.writing import Replacement


def base_of(replacements: Collection[Replacement], roots: Iterable[Path]) -> Path:
    """The folder in which to apply the patch: the working directory if it can be, as git refuses a path with `..`."""
    files = [replacement.path.resolve() for replacement in replacements]
    if all(file.is_relative_to(Path.cwd()) for file in files):
        return Path.cwd()
    return Path(os.path.commonpath([*files, *(root.resolve() for root in roots)]))


def as_patch(replacements: Iterable[Replacement], base: Path) -> bytes:
    return b"".join(line for replacement in replacements for line in _diff(replacement, base))


def _diff(replacement: Replacement, base: Path) -> Iterator[bytes]:
    path, old, new = replacement
    name = path.resolve().relative_to(base).as_posix()  # a patch cannot go through a link
    if old != new:
        yield b"--- %s\n+++ %s\n" % (b"/dev/null" if old is None else _quoted(f"a/{name}"), _quoted(f"b/{name}"))
    before, after = list(io.BytesIO(old or b"")), list(io.BytesIO(new))
    for hunk in _Matcher(before, after).get_grouped_opcodes():
        yield b"@@ -%s +%s @@\n" % (_range(hunk[0][1], hunk[-1][2]), _range(hunk[0][3], hunk[-1][4]))
        for kind, old_start, old_end, new_start, new_end in hunk:
            yield from _signed(b" " if kind == "equal" else b"-", before[old_start:old_end])
            yield from _signed(b"+", [] if kind == "equal" else after[new_start:new_end])


class _Matcher(SequenceMatcher[bytes]):
    """difflib's hunks, of our alignment. Its own gives up on repeated lines, as a notebook's JSON is full of."""

    def __init__(self, old: list[bytes], new: list[bytes]) -> None:
        super().__init__(None, [], [])
        self._opcodes = align(old, new)

    def get_opcodes(self) -> list[Any]:
        return [(kind, old.start, old.stop, new.start, new.stop) for kind, old, new in self._opcodes]


def _range(start: int, end: int) -> bytes:
    return b"%d,%d" % (start + (end > start), end - start)


def _signed(sign: bytes, lines: list[bytes]) -> list[bytes]:
    return [sign + line + (b"" if line.endswith(b"\n") else b"\n\\ No newline at end of file\n") for line in lines]


def _quoted(path: str) -> bytes:
    """The name as git spells it."""
    name = os.fsencode(path)
    escaped = b"".join(bytes([byte]) if 32 <= byte < 127 and byte not in b'"\\' else b"\\%03o" % byte for byte in name)
    if escaped != name:
        return b'"' + escaped + b'"'
    return name + b"\t" if b" " in name else name
