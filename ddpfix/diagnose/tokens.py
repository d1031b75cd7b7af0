"""The parts of a log that mean something, wherever in a line they stand.

Ranks write into each other's lines, schedulers put prefixes before them, and web pages join them into one.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST_TEXT = 400
_N = r"\d{1,18}"

_RANK = re.compile(rf"\[rank({_N})\]: ?")
_LABEL = re.compile(rf"\s*({_N}): |\[default({_N})\]:|\[\d+,({_N})\]<std\w+>:")  # srun, torchrun --tee, mpirun
_PATTERNS = {
    "traceback": r"(?P<original>Original )?Traceback \(most recent call last\):?",
    "frame": rf'File "(?P<frame_path>[^"]{{1,999}})", line (?P<frame_line>{_N})'
    r'(?:, in (?!File ")(?P<frame_function>[\w<>]+?)(?=Traceback \(|[^\w<>]|$))?',
    # As rich and IPython print a frame.
    "rich": rf"(?<!\S)(?P<rich_path>\S{{1,999}}\.py):(?P<rich_line>{_N}),? in (?P<rich_function>[\w<>]+)",
    # A frame of the stack of the collective that timed out.
    "nccl": rf"#\d+ (?P<nccl_function>[\w<>]+) from (?P<nccl_path>\S+):(?P<nccl_line>{_N})",
    "chained": r"During handling of the above exception|The above exception was the direct cause",
    "ignored": r"Exception ignored |--- Logging error ---",
    "fatal": rf"-- Process (?P<process>{_N}) terminated with the following error:|Error executing job with overrides",
    "watchdog": rf"(?:\[Rank (?P<group_rank>{_N})\] )?(?P<timeout>Watchdog caught collective operation timeout: "
    rf"WorkNCCL\((?:SeqNum=(?P<number>{_N}), )?OpType=(?P<operation>\w+)(?:, NumelIn=(?P<elements>{_N}))?)",
    "usage": r"(?<!\S)(?P<program>\S{1,999}): error: (?=unrecognized arguments)",
    "exit": rf"failed \(exitcode: (?P<status>-?{_N})\) local_rank: (?P<local_rank>{_N})",
    "script": r"(?<!\S)(?P<name>\S{1,999}\.py) FAILED",
    "root_cause": r"Root Cause \(first observed failure\)",
    "summary": rf"rank\s+: (?P<global_rank>{_N}) \(local_rank",
    # It only ends a message, where lines were joined.
    "log_record": r"\b[WEI]\d{4} \d\d:\d\d:\d\d|(?:ERROR|WARNING):torch\.distributed",
    # Not in a line of source, and not a metric such as `MeanSquaredError: 0.3`.
    "exception": r"""(?<![A-Za-z_."'])(?<!raise )(?<!except )(?=[A-Za-z_])"""
    r"(?:[\w.]{1,200}Error|[\w.]{0,200}Exception|StopIteration|KeyboardInterrupt)(?=:(?! -?\d+\.\d)|\s*$)",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{pattern})" for kind, pattern in _PATTERNS.items()))
_MAY_HAVE_TOKEN = re.compile(r"Trace|File|\.py|xception|rror|Process|Watchdog|rank|Root|StopIter|Keyboard")


class Writer(NamedTuple):
    """Who wrote a piece of a line, as far as its prefix says."""

    rank: int | None = None
    """From `[rankN]:`, which torch puts before a traceback only when the exception ends the process."""
    label: int | None = None
    """From the launcher. It may number the nodes, or the ranks of one node."""


class Token(NamedTuple):
    match: re.Match[str] | None
    """Its `lastgroup` is the kind. None for a line of other text."""
    text: str
    """What follows, up to the next token."""


def tokens_of(line: str) -> Iterator[tuple[Writer, Token]]:
    label = _LABEL.match(line)
    first, *others = _RANK.split(line[label.end() :] if label else line)
    writers = [Writer(label=int(label[label.lastindex or 0]) if label else None), *map(Writer, map(int, others[::2]))]
    for writer, piece in zip(writers, [first, *others[1::2]], strict=True):
        if piece.strip():
            yield from ((writer, token) for token in _tokens(piece.strip()))


def _tokens(piece: str) -> Iterator[Token]:
    matches: list[re.Match[str]] = []
    for match in _TOKEN.finditer(piece) if _MAY_HAVE_TOKEN.search(piece) else ():
        if not (matches and matches[-1].lastgroup == match.lastgroup == "exception"):  # a message may quote another
            matches.append(match)
    if not matches:
        yield Token(None, piece[:_LONGEST_TEXT])
    for match, end in zip(matches, [*(match.start() for match in matches[1:]), len(piece)], strict=False):
        yield Token(match, piece[match.end() : min(end, match.end() + _LONGEST_TEXT)].rstrip())
