"""The collectives, saves, loads and rank-guarded blocks that a launch never ran, and the flags that reach them."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from ddpfix.smoke.history import History
from ddpfix.smoke.outcome import Unreached
from ddpfix.smoke.runtime.locations import is_inside
from ddpfix.smoke.runtime.syntax import called_name
from ddpfix.smoke.sources import Sources

_METHODS = {
    *("barrier", "monitored_barrier", "all_reduce", "all_gather", "all_gather_object", "all_gather_into_tensor"),
    *("all_gather_single", "broadcast_object_list", "gather_object", "scatter_object_list", "all_to_all"),
    *("all_to_all_single", "reduce_scatter", "reduce_scatter_tensor", "reduce_scatter_single", "full_tensor"),
    *("wait_for_everyone", "gather_for_metrics"),
    *("save_pretrained", "save_state", "save_checkpoint", "save_model", "load_state", "load_state_dict"),
}
"""Names that mean a collective, a save or a load on any object."""
_FUNCTIONS = {
    *(f"torch.distributed.{name}" for name in ("broadcast", "reduce", "gather", "scatter")),
    *(f"torch.distributed.{name}" for name in ("send", "recv", "isend", "irecv")),
    *(f"torch.distributed.checkpoint.{name}" for name in ("save", "async_save", "load")),
    *("torch.save", "torch.load", "safetensors.torch.save_file", "safetensors.torch.load_file"),
}
_ABOUT_THE_RANK = re.compile(
    r"(?i)(^|_)(rank0?|is_master|is_main|is_primary|(main|master)_process|(global|process)_zero)$"
)
_COUNTS_BATCHES = re.compile(r"(?i)step|iter|batch")


def unreached(history: History, own_code: str) -> list[Unreached]:
    sources = history.sources
    calls = dict(_calls(sources))
    around_calls = {outer for call in calls for outer in sources.ancestors(call)}
    guarded = list(_rank_guarded(sources))
    nested = {node for block in guarded for statement in block for node in list(ast.walk(statement))[1:]}
    blocks = {
        block[0]: "a rank-guarded block"
        for block in guarded
        if around_calls.isdisjoint(block) and block[0] not in nested
    }
    found = set()
    candidates: list[tuple[ast.expr | ast.stmt, str]] = [*calls.items(), *blocks.items()]
    for node, what in candidates:
        location, guard = sources.location(node), sources.guard(node)
        if guard:
            advice = _advice(guard, history)
            found.add(Unreached(location, f"{what}, skipped by `if {ast.unparse(guard.test)}`{advice}"))
        elif is_inside(location.path, own_code):  # Other files are full of helpers that the script has no use for.
            found.add(Unreached(location, what))
    return sorted(found, key=lambda each: (not is_inside(each.location.path, own_code), each))


def _calls(sources: Sources) -> Iterator[tuple[ast.Call, str]]:
    for name, calls in sources.calls.items():
        for call in calls:
            if (name in _METHODS or sources.qualified_name(call.func) in _FUNCTIONS) and not sources.ran(call):
                yield call, f"`{ast.unparse(call.func)}`"


def _rank_guarded(sources: Sources) -> Iterator[list[ast.stmt]]:
    for branch in sources.branches:
        if _tells_ranks_apart(branch.test):
            for block in (branch.body, branch.orelse):
                if block and not isinstance(block[-1], (ast.Raise, ast.Pass)) and not any(map(sources.ran, block)):
                    yield block


def _tells_ranks_apart(test: ast.expr) -> bool:
    match test:
        case ast.BoolOp(values=parts):
            return any(map(_tells_ranks_apart, parts))
        case ast.Compare(comparators=[ast.UnaryOp(op=ast.USub())]):  # `rank != -1` asks for the launch.
            return False
    return any(map(_ABOUT_THE_RANK.search, _names(test)))


def _names(node: ast.AST) -> list[str]:
    nodes = (each for each in ast.walk(node) if isinstance(each, (ast.Name, ast.Attribute)))
    return [each.id if isinstance(each, ast.Name) else each.attr for each in nodes]


def flags_in(node: ast.AST, history: History) -> list[str]:
    """The script's own options that an expression reads."""
    names = (each.attr for each in ast.walk(node) if isinstance(each, ast.Attribute))
    return list(dict.fromkeys(history.flags[name] for name in names if name in history.flags and name != "local_rank"))


def _advice(guard: ast.If, history: History) -> str:
    for node in ast.walk(guard.test):
        match node:
            case ast.BinOp(op=ast.Mod(), right=interval) if flags := flags_in(interval, history):
                return f"; try the script's `{flags[0]} 1`"
            case (
                ast.BinOp(left=counter, op=ast.Mod(), right=ast.Constant(value=int(limit)))
                | ast.Compare(left=counter, ops=[_], comparators=[ast.Constant(value=int(limit))])
            ) if limit > 1 and (flag := _flag_that_lengthens(counter, guard, history)):
                is_strict = isinstance(node, ast.Compare) and isinstance(node.ops[0], (ast.Gt, ast.LtE))
                return f"; try {flag.format(limit + 1 + is_strict)}"
    flags = flags_in(guard.test, history)
    return f"; see the script's {', '.join(f'`{flag}`' for flag in flags)}" if flags else ""


def _flag_that_lengthens(counter: ast.expr, guard: ast.If, history: History) -> str | None:
    """A template for the flag that makes the loop longer in which the counter counts."""
    loops = [outer for outer in history.sources.ancestors(guard) if isinstance(outer, ast.For)]
    for loop in loops:
        counted = [loop.target, *(each.target for each in ast.walk(loop) if isinstance(each, ast.AugAssign))]
        if not set(_names(counter)).isdisjoint(name for target in counted for name in _names(target)):
            if flags := flags_in(loop.iter, history):
                return f"the script's `{flags[-1]} {{}}`"
            return "`--batches {}`" if history.shortened and called_name(loop.iter) != "range" else None
    return "`--batches {}`" if history.shortened and any(map(_COUNTS_BATCHES.search, _names(counter))) else None
