"""Tell a rank what its launcher would, and record what the script asks of the launcher."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from typing import Any

from . import coverage, journal, locations, settings
from .patching import Function, when_imported, wrap

_VARIABLES = frozenset(("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"))
_RANK_FLAGS = ("--local_rank", "--local-rank")

_local_rank: int | None = None
"""Set only in a process that the launcher started."""


def install() -> None:
    wrap(type(os.environ), "__getitem__", _get_variable)  # `get` and `in` go through it too.
    when_imported("argparse", lambda module: wrap(module.ArgumentParser, "parse_known_args", _parse_with_argparse))
    when_imported("click.core", lambda module: wrap(module.Command, "parse_args", _parse_with_click))


def assign_to_node(rank: int) -> None:
    """One torchrun starts the ranks of all nodes, so it takes them for local ones."""
    global _local_rank
    launch = settings.current()
    node, _local_rank = divmod(rank, launch.gpus)
    os.environ.update(
        LOCAL_RANK=str(_local_rank),
        LOCAL_WORLD_SIZE=str(launch.gpus),
        GROUP_RANK=str(node),
        GROUP_WORLD_SIZE=str(launch.nodes),
    )


def _get_variable(get: Function, environment: Any, name: str) -> Any:
    try:
        return get(environment, name)
    except KeyError:
        if name in _VARIABLES:
            _note_missing(name)
        raise


def _note_missing(name: str) -> None:
    frames = (frame for frame in locations.outer_frames() if not frame.f_code.co_filename.startswith("<"))
    asker = next((frame for frame in frames if frame.f_code.co_name not in ("get", "getenv", "__contains__")), None)
    if asker and locations.outside_torch(asker):
        _write_missing(name, locations.here(), locations.in_user_code(asker))


@lru_cache(maxsize=None)
def _write_missing(name: str, location: locations.Location | None, by_user: bool) -> None:
    journal.write("launcher_input_missing", name=name, location=location, by_user=by_user)


def _parse_with_argparse(parse: Function, parser: Any, args: Any = None, namespace: Any = None) -> Any:
    options = [action for action in parser._actions if action.option_strings]
    journal.write("options", flags={action.dest: max(action.option_strings, key=len) for action in options})
    for action in options:
        if flag := _rank_argument(action.option_strings, action.required):
            args = [flag, *(sys.argv[1:] if args is None else args)]
    return parse(parser, args, namespace)


def _parse_with_click(parse: Function, command: Any, context: Any, args: list[str]) -> Any:
    for option in command.params:
        if flag := _rank_argument(option.opts, option.required):
            args = [flag, *args]
    return parse(command, context, args)


def _rank_argument(spellings: list[str], is_required: bool) -> str | None:
    """What `torch.distributed.launch` passes, for a script that has no other way to learn its local rank."""
    flag = next((spelling for spelling in spellings if spelling in _RANK_FLAGS), None)
    if flag is None:
        return None
    from . import syntax

    if _local_rank is None:
        if is_required:
            _write_missing(flag, locations.here(), True)
        return None
    if not is_required and any(syntax.reads_variable(path, "LOCAL_RANK") for path in coverage.loaded):
        journal.write("rank_flag_withheld", flag=flag)
        return None
    return f"{flag}={_local_rank}"
