"""Questions about running code that only its source can answer."""

from __future__ import annotations

import ast
import linecache
from functools import lru_cache
from types import FrameType

_LOOPS = (ast.For, ast.While)
_EXITS = ("exit", "_exit", "quit")
_FORMATTERS = ("int", "round", "str", "format", "localtime", "gmtime", "fromtimestamp")


@lru_cache(maxsize=None)
def _nodes(filename: str) -> tuple[ast.AST, ...]:
    try:
        return tuple(ast.walk(ast.parse("".join(linecache.getlines(filename)))))
    except (SyntaxError, ValueError):
        return ()


@lru_cache(maxsize=None)
def _nodes_around(filename: str, line: int) -> tuple[ast.AST, ...]:
    """Outermost first."""
    return tuple(node for node in _nodes(filename) if _covers(node, line))


def called_name(node: ast.AST) -> str:
    """`f` for `f()` and `a.b.f()`. Empty for anything else."""
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "attr", getattr(function, "id", "")))


def _covers(node: ast.AST, line: int) -> bool:
    return getattr(node, "lineno", line + 1) <= line <= getattr(node, "end_lineno", 0)


def _around(frame: FrameType) -> tuple[ast.AST, ...]:
    return _nodes_around(frame.f_code.co_filename, frame.f_lineno)


def calls_next_without_default(frame: FrameType) -> bool:
    calls = (node for node in _around(frame) if isinstance(node, ast.Call))
    return any(
        (getattr(call.func, "id", "") == "next" and len(call.args) == 1)
        or getattr(call.func, "attr", "") in ("next", "__next__")
        for call in calls
    )


def expects_stop_iteration(frame: FrameType) -> bool:
    """Whether the line is in a `try` meant for the end of an iterator: by name, or by being so short."""
    for node in _around(frame):
        if isinstance(node, ast.Try) and any(_covers(statement, frame.f_lineno) for statement in node.body):
            caught = " ".join(ast.dump(handler.type) if handler.type else "'Exception'" for handler in node.handlers)
            short = len(node.body) <= 2 and not any(isinstance(statement, _LOOPS) for statement in node.body)
            if "'StopIteration'" in caught or ("'Exception'" in caught and short and calls_next_without_default(frame)):
                return True
    return False


def takes_a_share_of_a_length(frame: FrameType) -> bool:
    """As in `len(x) // 10`, `int(len(x) / 10)` or `round(0.1 * len(x))`."""
    return any(map(_is_share, _around(frame)))


def _is_share(node: ast.AST) -> bool:
    is_rounded = False
    if isinstance(node, ast.Call) and getattr(node.func, "id", "") in ("int", "round") and len(node.args) == 1:
        node, is_rounded = node.args[0], True
    if not isinstance(node, ast.BinOp):
        return False
    if is_rounded and isinstance(node.op, ast.Mult):
        factors = (getattr(side, "value", None) for side in (node.left, node.right))
        return _has_len(node) and any(isinstance(factor, float) and factor < 1 for factor in factors)
    return _has_len(node.left) and (isinstance(node.op, ast.FloorDiv) or (is_rounded and isinstance(node.op, ast.Div)))


def _has_len(node: ast.AST) -> bool:
    return "id='len'" in ast.dump(node)


def loop_headed_by(frame: FrameType) -> ast.For | None:
    loops = (node for node in _around(frame) if isinstance(node, ast.For))
    return next((loop for loop in loops if frame.f_lineno == loop.lineno or _covers(loop.iter, frame.f_lineno)), None)


def may_stop_early(loop: ast.For) -> bool:
    is_limited = any(f"'{name}'" in ast.dump(loop.iter) for name in ("zip", "islice", "takewhile"))
    return is_limited or any(isinstance(node, (ast.Break, ast.Return)) for node in ast.walk(loop))


def recovers(frame: FrameType) -> bool:
    """Whether a frame that holds an exception is in an `except` that ends it, rather than cleaning up for it."""
    handlers = (node for node in _around(frame) if isinstance(node, ast.ExceptHandler))
    return not all(_gives_up(handler.body[-1]) for handler in handlers)


def _gives_up(statement: ast.stmt) -> bool:
    call = getattr(statement, "value", None)
    if isinstance(call, ast.Call) and called_name(call) in _EXITS:
        return bool(call.args) and getattr(call.args[0], "value", "a variable") not in (0, None)
    return isinstance(statement, ast.Raise)


def deciding_test(filename: str, line: int) -> ast.expr | None:
    """The test of the `assert` on this line, or the one that directly guards the `raise` or exit on it."""
    for node in reversed(_nodes_around(filename, line)):
        if isinstance(node, ast.Assert):
            return node.test
        if isinstance(node, ast.If) and any(
            _gives_up(each) and _covers(each, line) for each in node.body + node.orelse
        ):
            return node.test
    return None


def deciding_source(filename: str, line: int) -> str:
    test = deciding_test(filename, line)
    return (test and ast.get_source_segment("".join(linecache.getlines(filename)), test)) or ""


def reads_variable(filename: str, name: str) -> bool:
    """Whether the file names an environment variable other than to set it, or to ask if it is set."""
    not_read: list[ast.AST] = []
    for node in _nodes(filename):
        if isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
            not_read += ast.walk(node.slice)
        elif isinstance(node, ast.Compare):
            not_read.append(node.left)
        elif isinstance(node, ast.Call) and called_name(node) in ("setdefault", "putenv"):
            not_read += node.args
    return any(
        isinstance(node, ast.Constant) and node.value == name and node not in not_read for node in _nodes(filename)
    )


def formats_the_time(frame: FrameType) -> bool:
    """As in `int(time.time())`, `localtime(time.time())` or `f"{time.time()}"`."""
    return _formats_the_time(frame.f_code.co_filename, frame.f_lineno)


@lru_cache(maxsize=None)
def _formats_the_time(filename: str, line: int) -> bool:
    nodes = _nodes_around(filename, line)
    formatters = [node for node in nodes if isinstance(node, ast.FormattedValue) or called_name(node) in _FORMATTERS]
    return any(called_name(child) == "time" for node in formatters for child in ast.iter_child_nodes(node))


@lru_cache(maxsize=None)
def polls(filename: str, line: int) -> bool:
    """Whether the innermost loop around the line sleeps, or spins with an empty body."""
    loops = [node for node in _nodes_around(filename, line) if isinstance(node, _LOOPS)]
    return bool(loops) and any(
        isinstance(statement, (ast.Pass, ast.Continue))
        or any(called_name(node) == "sleep" for node in ast.walk(statement))
        for statement in loops[-1].body
    )
