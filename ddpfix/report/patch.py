"""`apply --dry-run --format diff`: a unified diff of the files' very bytes, which `git apply` takes."""

from __future__ import annotations

import difflib
import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from ddpfix.project.writing import Replacement
from ddpfix.report.results import relative


def as_patch(replacements: Iterable[Replacement]) -> bytes:
    return b"".join(line for replacement in replacements for line in _diff(replacement))


def _diff(replacement: Replacement) -> Iterator[bytes]:
    path, old, new = replacement
    names = _header_name("a", path), _header_name("b", path)
    for line in difflib.diff_bytes(difflib.unified_diff, list(io.BytesIO(old)), list(io.BytesIO(new)), *names):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"


def _header_name(side: str, path: Path) -> bytes:
    """The name as git spells it. A patch cannot go through a link, so it names the file behind one."""
    name = os.fsencode(f"{side}/{relative(path.resolve())}")
    escaped = b"".join(bytes([byte]) if 32 <= byte < 127 and byte not in b'"\\' else b"\\%03o" % byte for byte in name)
    if escaped != name:
        return b'"' + escaped + b'"'
    return name + b"\t" if b" " in name else name
