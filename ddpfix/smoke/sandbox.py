"""Have the kernel refuse the writes that get past the copy-on-write view: those of native code and other programs.

This is Linux's Landlock, which needs no privileges. The rules are made here, and the supervisor applies them.
"""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

_CREATE_RULESET, _ADD_RULE = 444, 445
_PATH_BENEATH = 1
_WRITE_FILE, _REMOVE_DIR, _REMOVE_FILE, _MAKE_REG, _MAKE_SYM, _REFER, _TRUNCATE = (
    1 << bit for bit in (1, 4, 5, 8, 12, 13, 14)
)
# Making a folder or a socket destroys nothing, and many scripts count on `os.system("mkdir -p out")`.
_CHANGES = _WRITE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_REG | _MAKE_SYM | _REFER | _TRUNCATE


@contextmanager
def ruleset(writable: Iterable[str]) -> Iterator[int | None]:
    """The descriptor of rules that allow changes only beneath these folders. None before Linux 6.2, or elsewhere."""
    rules = _call(_CREATE_RULESET, struct.pack("=Q", _CHANGES), 8, 0) if sys.platform == "linux" else -1
    if rules < 0:
        yield None
        return
    try:
        for folder in writable:
            _allow(rules, folder)
        yield rules
    finally:
        os.close(rules)


def _allow(rules: int, folder: str) -> None:
    with suppress(OSError):  # Not every library folder exists.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        _call(_ADD_RULE, rules, _PATH_BENEATH, struct.pack("=Qi", _CHANGES, descriptor), 0)
        os.close(descriptor)


def _call(*arguments: int | bytes) -> int:
    return int(
        ctypes.CDLL(None).syscall(*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    )
