"""Record which statements of the user's code run.

A probe is compiled in before each statement. Unlike a trace function, that costs the libraries nothing.
"""

from __future__ import annotations

import builtins
import os
import re
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any, Dict, Tuple

from . import journal, locations, settings
from .patching import Function, when_imported, wrap

_WORTH_PROBING = re.compile(rb"(?i)distributed|rank|_process|global_zero|save|load_state|torch\.load")

loaded: list[str] = []
"""The user's files that this process has compiled with probes."""


class _Executed(Dict[Tuple[str, int, int], None]):
    """A probe looks up its path, line and column here. Only its first time takes more than the lookup."""

    def __missing__(self, statement: tuple[str, int, int]) -> None:
        self[statement] = None
        journal.write("executed", statement=statement)


def install() -> None:
    builtins.__ddpfix_executed__ = _Executed()  # type: ignore[attr-defined]
    wrap(SourceFileLoader, "get_code", _get_code)
    when_imported("runpy", lambda runpy: wrap(runpy, "_get_code_from_file", _get_code_of_script))


def compile_with_probes(source: bytes, path: str) -> CodeType:
    from . import probes

    absolute = os.path.abspath(path)
    try:
        code = compile(probes.parse_with_probes(source, absolute), path, "exec", dont_inherit=True)
    except RecursionError:  # Python takes deeper nesting from source than from a tree.
        return compile(source, path, "exec", dont_inherit=True)
    loaded.append(absolute)
    journal.write("loaded", path=absolute)
    return code


def _get_code(get_code: Function, loader: SourceFileLoader, fullname: str) -> Any:
    path = loader.get_filename(fullname)
    if locations.is_user_file(path, settings.current()) and _WORTH_PROBING.search(source := loader.get_data(path)):
        return compile_with_probes(source, path)
    return get_code(loader, fullname)


def _get_code_of_script(get_code: Function, *args: Any) -> Any:
    """How a spawned process reads the main script. Before Python 3.12 or so, the path is returned with the code."""
    found, path = get_code(*args), os.fsdecode(args[-1])
    if not locations.is_user_file(path, settings.current()):
        return found
    code = compile_with_probes(SourceFileLoader("__main__", path).get_data(path), path)
    return (code, *found[1:]) if isinstance(found, tuple) else code
