"""`apply --dry-run --format diff`: a unified diff of the files' very bytes, which `git apply` takes."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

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
    names = b"/dev/null" if old is None else _quoted(f"a/{name}"), _quoted(f"b/{name}")
    for line in difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old or b"")), list(io.BytesIO(new)), *names):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _quoted(path: str) -> bytes:
    """The name as git spells it."""
    name = os.fsencode(path)
    escaped = b"".join(bytes([byte]) if 32 <= byte < 127 and byte not in b'"\\' else b"\\%03o" % byte for byte in name)
    if escaped != name:
        return b'"' + escaped + b'"'
    return name + b"\t" if b" " in name else name
