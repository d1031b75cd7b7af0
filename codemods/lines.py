"""Which lines an edit left alone."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from difflib import SequenceMatcher
from typing import Literal, NamedTuple

_MANY_CHANGES = 200


class Opcode(NamedTuple):
    """Lines of the old text, and those that stand for them in the new. Both count from 0."""

    kind: Literal["equal", "replace", "insert", "delete"]
    old: range
    new: range


def align(old: Sequence[Hashable], new: Sequence[Hashable]) -> list[Opcode]:
    """Pair off two lists of lines, from the first to the last."""
    opcodes: list[Opcode] = []
    old_at = new_at = 0
    for before, after in [*unchanged_lines(old, new), (len(old), len(new))]:
        removed, added = range(old_at, before), range(new_at, after)
        if removed or added:
            opcodes.append(
                Opcode("replace" if removed and added else "delete" if removed else "insert", removed, added)
            )
        old_at, new_at = before + 1, after + 1
        if before < len(old):
            if opcodes and opcodes[-1].kind == "equal":
                run = opcodes.pop()
                before, after = run.old.start, run.new.start
            opcodes.append(Opcode("equal", range(before, old_at), range(after, new_at)))
    return opcodes


def unchanged_lines(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    """The index in `old` and the index in `new` of each line that both have."""
    shared = set(old) & set(new)
    in_old, in_new = ([index for index, line in enumerate(lines) if line in shared] for lines in (old, new))
    if len(old) - len(in_old) + len(new) - len(in_new) < _MANY_CHANGES:
        return _matches(old, new)
    # difflib starts afresh after each change. As in GNU diff, the lines that only one side has are left out first.
    pairs = _matches([old[index] for index in in_old], [new[index] for index in in_new])
    return ((in_old[before], in_new[after]) for before, after in pairs)


def _matches(old: Sequence[Hashable], new: Sequence[Hashable]) -> Iterator[tuple[int, int]]:
    # difflib is quadratic in repeated lines, so it sees only the part between the first change and the last.
    head = _common_length(old, new)
    tail = _common_length(old[head:][::-1], new[head:][::-1])
    old_end, new_end = len(old) - tail, len(new) - tail
    matcher = SequenceMatcher(None, old[head:old_end], new[head:new_end], autojunk=old_end - head > 3000)
    middle = [(head + before, head + after, size) for before, after, size in matcher.get_matching_blocks()]
    for before, after, size in [(0, 0, head), *middle, (old_end, new_end, tail)]:
        yield from zip(range(before, before + size), range(after, after + size), strict=True)


def _common_length(old: Sequence[Hashable], new: Sequence[Hashable]) -> int:
    differences = (index for index, (left, right) in enumerate(zip(old, new, strict=False)) if left != right)
    return next(differences, min(len(old), len(new)))
