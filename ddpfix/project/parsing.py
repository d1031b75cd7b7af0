"""From Python text to a tree, or to the reason why there is none."""

from __future__ import annotations

import ast
import re
import symtable
import warnings

from ddpfix.project.errors import Refused
from ddpfix.project.nesting import MAX_DEPTH, guarded_parse, is_too_deep, recursion_limit
from ddpfix.project.source import Source

_TOO_DEEP = "is nested too deeply"
_PYTHON_2 = r"""(?m)^\s*(print|exec)[ \t]+[\w'"]|^\s*raise [\w.]+ *, |<>|\bur['"]|`|\b0\d+\b|\b\d+L\b"""


def parse(source: Source) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # an invalid escape in a string is no business of ours
        try:
            tree = _parse_any_version(source.text)
        except SyntaxError as error:
            raise Refused(_describe(error, source)) from None
        except (RecursionError, MemoryError):  # the parser reports its own full stack as a MemoryError
            raise Refused(_TOO_DEEP) from None
        except ValueError as error:
            raise Refused(f"is not Python source: {error}") from None
    if is_too_deep(tree, source.lines):
        raise Refused(f"{_TOO_DEEP}: the limit is {MAX_DEPTH:,} levels")
    return tree


def syntax_error(text: str) -> SyntaxError | None:
    """Why a text is not Python. Code that is only nested too deeply is left for `parse` to refuse."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            _parse_any_version(text)
        except SyntaxError as error:
            return error
        except ValueError as error:  # a NUL, or half of a surrogate pair
            return SyntaxError(str(error))
        except (RecursionError, MemoryError):
            pass
    return None


def surely_parses(text: str) -> bool:
    """A test that costs little more than half of `parse`, as it builds no tree. Only True can be trusted."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            with recursion_limit(MAX_DEPTH // 3):  # up to Python 3.11, it allows three levels for each frame
                symtable.symtable(text, "<source>", "exec")
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False
    return True


def _parse_any_version(text: str) -> ast.Module:
    try:
        return guarded_parse(text)
    except SyntaxError as error:
        if error.msg.startswith("too many"):
            raise
        from ddpfix.project.lowering import parse_lowered

        try:
            return parse_lowered(text)
        except SyntaxError as later:
            raise (later if (later.lineno or 0) > (error.lineno or 0) else error) from None


def _describe(error: SyntaxError, source: Source) -> str:
    line = min(error.lineno or 1, len(source.lines))
    place = source.place(line)
    where = f"line {place.line}" if place.cell is None else f"line {place.line} of cell {place.cell}"
    if error.msg.startswith("too many"):
        return f"{_TOO_DEEP}, on {where}: {error.msg}"
    if re.search(_PYTHON_2, source.lines[line - 1]):
        return f"syntax error on {where}, which looks like Python 2: {error.msg}"
    return f"syntax error on {where}: {error.msg}"
