"""A file's content as Python text, and the way back from edited text to bytes."""

from __future__ import annotations

import io
import re
import tokenize
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from ddpfix.project.errors import Refused

MAX_CODE_BYTES = 2_000_000
"""Parsing the densest code takes about 900 bytes of memory for each byte."""

_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Place(NamedTuple):
    """A line as its author knows it."""

    line: int
    """In a notebook, within the cell."""
    cell: int | None
    file_line: int
    """In the file on disk, which for a notebook is JSON."""


@dataclass(frozen=True)
class Source:
    """A Python file."""

    data: bytes
    text: str
    """The code, with "\\n" for every line end."""
    warnings: tuple[str, ...] = field(default=(), kw_only=True)
    """The parts of the file that are passed over, and why."""

    @cached_property
    def lines(self) -> list[str]:
        """The lines of `text`, as they are shown to the author."""
        return self.text.split("\n")

    def place(self, line: int) -> Place:
        return Place(line, None, line)

    def margin(self, line: int) -> int:
        """How many characters at the start of this one of `lines` are not in `text`."""
        return 0

    def is_authors(self, line: int) -> bool:
        """Whether this line of `text` is in the file, rather than a mark between cells."""
        return True

    def encode(self, text: str) -> bytes:
        """The file's bytes with `text` for its code, in the same encoding and with the same line ends."""
        encoding = _encoding_of(self.data)
        original = self.data.decode(encoding)
        if original.encode(encoding) != self.data:
            raise Refused(f"its bytes would not survive being written as {encoding} again")
        try:
            return with_line_ends_of(original, text).encode(encoding)
        except UnicodeEncodeError as error:
            raise Refused(f"{error.object[error.start]!r} cannot be written in {encoding}") from None


def read_script(data: bytes) -> Source:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise Refused("is UTF-16 or UTF-32, which Python cannot run; save it as UTF-8")
    if b"\0" in data:
        raise Refused(f"has a NUL byte on line {_line_at(data, data.index(0))}, so it is not Python source")
    encoding = _encoding_of(data)
    try:
        original = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = _line_at(error.object, error.start)
        raise Refused(f"line {line} is not valid {encoding}; declare the encoding in a coding line") from None
    except (LookupError, UnicodeError):
        raise Refused(f"its coding line names {encoding}, which is no text encoding") from None
    return Source(data, plain_line_ends(original))


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def split_lines(text: str) -> list[str]:
    """Lines with their ends. Unlike `str.splitlines`, and like Python's parser, it does not split at a form feed."""
    return _LINE.findall(text)


def _line_at(data: bytes, offset: int) -> int:
    return data.count(b"\n", 0, offset) + 1


def _encoding_of(data: bytes) -> str:
    # Only the coding line matters here. Bytes that do not fit it are better described by `read_script`.
    head = io.BytesIO(data[:4096].decode("utf-8", "replace").encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n"))
    try:
        return tokenize.detect_encoding(head.readline)[0]
    except SyntaxError as error:
        raise Refused(f"has a bad coding line ({error.msg})") from None


def line_end_counts(text: str) -> dict[str, int]:
    pairs = text.count("\r\n")
    return {"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs}


def with_line_ends_of(original: str, new: str) -> str:
    """Each line of `new` that is in `original` keeps its end; the others take the commonest."""
    counts = line_end_counts(original)
    usual = max(counts, key=counts.__getitem__)
    if counts[usual] == sum(counts.values()):
        return new.replace("\n", usual)

    from codemods.lines import unchanged_lines

    original_lines, new_lines = split_lines(original), split_lines(new)
    lines = [line.replace("\n", usual) for line in new_lines]
    for before, after in unchanged_lines(split_lines(plain_line_ends(original)), new_lines):
        lines[after] = original_lines[before]
    return "".join(lines)
