"""The lines of a log that may tell of a failure. The rest is only searched, so a huge log costs little."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator
from itertools import chain, groupby, pairwise
from typing import IO

from ddpfix.project.errors import Refused

_BLOCK_BYTES = 32 * 1024
_KEPT_BLOCKS = 12
"""For each sign, at the start and at the end. A job that prints it more often than that has lived through it."""
_SIGNS = (b"]: Traceback (", b"Traceback (", b", line ", b"WorkNCCL(", b"Error: ", b"rror: unrecognized", b"exitcode")
_OVERLAP = max(map(len, _SIGNS))
_NOT_TEXT = (b"\x1f\x8b", b"PK\x03\x04", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"\xff\xfe", b"\xfe\xff")
_COLOUR = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_LINE = re.compile(r"[^\r\n]+")
_PLAIN_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019\xa0", "\"\"'' ")  # as a web page leaves them

_Block = tuple[int, bytes]


def lines_of_interest(log: IO[bytes]) -> Iterator[str]:
    """In the log's order, without colours. Each state of a progress bar is a line."""
    blocks = sorted(_blocks_of_interest(log).items())
    for _, run in groupby(enumerate(blocks), key=lambda pair: pair[1][0] - pair[0]):  # neighbours stay joined
        text = b"".join(data for _, (_, data) in run).decode("utf-8-sig", "replace")
        yield from _LINE.findall(_COLOUR.sub("", text).translate(_PLAIN_QUOTES))


def _blocks_of_interest(log: IO[bytes]) -> dict[int, bytes]:
    """The blocks that have a sign, each with its neighbours, by their number."""
    first: dict[bytes, list[list[_Block]]] = {sign: [] for sign in _SIGNS}
    last: dict[bytes, deque[list[_Block]]] = {sign: deque(maxlen=_KEPT_BLOCKS) for sign in _SIGNS}
    previous = b""
    blocks = chain(iter(lambda: log.read(_BLOCK_BYTES), b""), [b""])
    for number, (block, following) in enumerate(pairwise(blocks)):
        if number == 0 and block.startswith(_NOT_TEXT):
            raise Refused("is compressed or UTF-16; pipe it in as UTF-8 text, through `zcat` or `iconv`")
        searched = block + following[:_OVERLAP]
        for sign in _SIGNS:
            if sign in searched:
                kept = first[sign] if len(first[sign]) < _KEPT_BLOCKS else last[sign]
                kept.append([(number - 1, previous), (number, block), (number + 1, following)])
        previous = block
    return dict(block for kept in (*first.values(), *last.values()) for blocks in kept for block in blocks)
