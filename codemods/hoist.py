"""`Hoist`: move a statement, with its comments, above an earlier one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

import libcst as cst

from codemods.entries import BLANK, Entry, Lines, insert_above, split_off_blanks
from codemods.errors import EditError


def hoist(block: list[Entry], footer: Lines, anchors: Mapping[cst.CSTNode, cst.CSTNode]) -> None:
    """Move each statement that `anchors` names above its anchor. Those with the same anchor keep their order."""
    movers: dict[Entry, list[Entry]] = defaultdict(list)
    for index, entry in enumerate(block):
        if entry.original is not None and entry.original in anchors:
            anchor = next((other for other in block[:index] if other.original is anchors[entry.original]), None)
            if anchor is None:
                raise EditError("a statement can only move above an earlier one in its block")
            movers[anchor].append(entry)
    for anchor, entries in movers.items():
        for entry in reversed(entries):
            _take_out(entry, block, footer)
        insert_above(anchor, entries, block, apart=True)


def _take_out(entry: Entry, block: list[Entry], footer: Lines) -> None:
    """Remove a statement, and join the gaps on either side of it into one."""
    index = block.index(entry)
    del block[index]
    blanks_above, above = split_off_blanks(entry.gap[::-1])
    if index == len(block):
        footer[:0] = above[::-1]
    else:
        blanks_below, below = split_off_blanks(block[index].gap)
        block[index].gap = [*above[::-1], *max(blanks_below, blanks_above, key=len), *below]
    entry.gap = [BLANK] if blanks_above and entry.comments else []
