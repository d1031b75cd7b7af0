"""Which lines an edit left alone."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple


class Opcode(NamedTuple):
    """Lines of the old text, and those that stand for them in the new. Both count from 0."""

    kind: Literal["equal", "replace", "insert", "delete"]
    old: range
    new: range


def align(old: Sequence[str], new: Sequence[str]) -> list[Opcode]:
    """Pair off two lists of lines, from the first to the last."""
    # difflib is quadratic in repeated lines, so it sees only the part between the first change and the last.
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    matcher = SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=old_end - head > 3000)
    opcodes = [
        Opcode("equal", range(head), range(head)),
        *(
            Opcode(kind, range(head + old_start, head + old_stop), range(head + new_start, head + new_stop))
            for kind, old_start, old_stop, new_start, new_stop in matcher.get_opcodes()
        ),
        Opcode("equal", range(old_end, len(old)), range(new_end, len(new))),
    ]
    return [opcode for opcode in opcodes if opcode.old or opcode.new]


def unchanged_lines(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The index in `old` and the index in `new` of each line that both have."""
    for opcode in align(old, new):
        if opcode.kind == "equal":
            yield from zip(opcode.old, opcode.new, strict=True)


def _common_length(old: Sequence[str], new: Sequence[str]) -> int:
    differences = (index for index, (left, right) in enumerate(zip(old, new, strict=False)) if left != right)
    return next(differences, min(len(old), len(new)))
