"""What names say about values whose making ddpfix cannot see, such as parsed options."""

from __future__ import annotations

import re
from enum import Enum, auto
from functools import cache


class NameHint(Enum):
    RANK = auto()
    WORLD_SIZE = auto()
    DISTRIBUTED = auto()
    MAIN = auto()
    ACCELERATOR = auto()


_SENSES = {
    NameHint.RANK: r"(get_)?((ddp|dist|global|local|world)_)*rank|(local_)?process_index",
    NameHint.WORLD_SIZE: r"(get_)?((ddp|dist|global)_)?world_size|num_processes",
    NameHint.DISTRIBUTED: r"((is|use|using|with|enable)_)?(distributed|ddp)(_(run|training|train|enabled))?"
    r"|(is|use)_dist|dist_(train|test)|is_dist_avail_and_initialized",
    NameHint.MAIN: r"is_((local|global)_)?(main|master|primary|chief|rank_?(0|zero)|(world_|local_)?process_zero|zero)"
    r"(_(process|proc|rank|worker))?|(main|master)_(process|proc)",
    NameHint.ACCELERATOR: r"accelerator",
}
_SENSE_PATTERNS = {hint: re.compile(pattern) for hint, pattern in _SENSES.items()}
_LAUNCH_WORDS = frozenset(
    """chief ddp deepspeed devices dist distrib distribute distributed dp fsdp gpu gpus launcher leader main master
    mgpu multigpu multiprocessing ngpu ngpus node nodes nproc nprocs parallel primary procid rank ranks replica
    replicas shard sharded single slurm tpu world wrap wrapped xla zero""".split()  # noqa: SIM905
)
STARTS_A_GROUP = re.compile(r"init_process_group|(init|setup)\w*_(ddp|dist)\w*\(|(ddp|dist)\w*_(init|setup)\(")
_PIECE = re.compile(r"[A-Z]+(?![a-z])|[A-Za-z][a-z]*")


@cache
def hint_of(name: str) -> NameHint | None:
    bare = name.strip("_").lower().rpartition(".")[2]
    return next((hint for hint, pattern in _SENSE_PATTERNS.items() if pattern.fullmatch(bare)), None)


@cache
def pieces(name: str) -> frozenset[str]:
    """The words in a name, in lower case: `ModelEMA` and `model_ema` both give `model` and `ema`."""
    return frozenset(piece.lower() for piece in _PIECE.findall(name))


@cache
def is_launch_like(name: str) -> bool:
    return not pieces(name).isdisjoint(_LAUNCH_WORDS) or name in ("should_save", "should_log")


@cache
def is_ema(name: str) -> bool:
    return "ema" in pieces(name)


@cache
def has_hint(name: str) -> bool:
    return hint_of(name) is not None or is_launch_like(name) or is_ema(name)


@cache
def is_settings_class(name: str) -> bool:
    return bool(
        re.search(r"(config(uration)?s?|cfg|conf|options|opts?|args|arguments|h?params|settings)$", name.lower())
    )
