"""What libcst drops when it prints a file again, and how that is put back.

It loses a form feed before a statement, the space in `except Error :` and in `f"{x!r }"`, and at the end of a file the
lines above one that is indented.
"""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher

from codemods.errors import EditError
from codemods.lines import align, unchanged_lines


class RoundTrip:
    """The differences between a text as it was written, and as libcst prints it."""

    def __init__(self, original: str, printed: str) -> None:
        self._original, self._printed = original.split("\n"), printed.split("\n")
        self._printed_index = {
            before: after
            for opcode in align(self._original, self._printed)
            for before, after in zip(opcode.old[::-1], opcode.new[::-1], strict=False)
        }

    def printed_position(self, line: int, byte_column: int) -> tuple[int, int]:
        """libcst's line and column, which are in what it prints, for those of `ast`."""
        if line - 1 not in self._printed_index:
            raise EditError(f"line {line} cannot be edited")
        index, original = self._printed_index[line - 1], self._original[line - 1]
        column = len(original.encode()[:byte_column].decode(errors="ignore"))
        for start, dropped in _dropped(original, self._printed[index]).items():
            if start < column:
                column -= len(dropped)
        return index + 1, column

    def restore(self, edited: str) -> str:
        """`edited` is what libcst prints after some edits."""
        if self._original == self._printed:
            return edited
        lines = edited.split("\n")
        original_indices = self._original_indices()
        for kind, old, new in align(self._printed, lines):
            for offset, index in enumerate(old if new else ()):
                original = [self._original[at] for at in original_indices.get(index, ())] or [self._printed[index]]
                if kind == "equal":
                    lines[new[offset]] = "\n".join(original)
                elif dropped := _dropped(original[-1], self._printed[index]):
                    _restore_in_changed(self._printed[index], dropped, lines, new[min(offset, len(new) - 1) :])
        return "\n".join(lines)

    def _original_indices(self) -> dict[int, range]:
        """For each printed line, its original one, after those above it that were dropped whole."""
        found, start = {}, 0
        for original, printed in sorted(self._printed_index.items()):
            found[printed], start = range(start, original + 1), original + 1
        return found


def _dropped(original: str, printed: str) -> dict[int, str]:
    """What `printed` lacks, by the column of `printed` that it stood before."""
    dropped: dict[int, str] = {}
    column = 0
    for character in original if original != printed else "":
        if printed[column : column + 1] == character:
            column += 1
        else:
            dropped[column] = dropped.get(column, "") + character
    return dropped if column == len(printed) else {}


def _restore_in_changed(printed: str, dropped: dict[int, str], lines: list[str], candidates: Sequence[int]) -> None:
    """A form feed stays at the head of what the line became. Other space stays between the same two characters."""
    closest = max(candidates, key=lambda index: SequenceMatcher(None, printed, lines[index]).ratio())
    moved = dict(unchanged_lines(printed, lines[closest]))
    for column, text in reversed(dropped.items()):
        if "\f" in text:
            lines[candidates[0]] = text[: text.rindex("\f") + 1] + lines[candidates[0]]
        elif column in moved and moved.get(column - 1) == moved[column] - 1:
            lines[closest] = lines[closest][: moved[column]] + text + lines[closest][moved[column] :]
