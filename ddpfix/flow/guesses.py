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


def _has_word(name: str, listed: str) -> bool:
    return not pieces(name).isdisjoint(listed.split())


def asks_for_an_engine(option: str) -> bool:
    return _has_word(option, "fsdp deepspeed")


def is_launch_test(name: str) -> bool:
    return name != "__name__" and (is_launch_like(name) or _has_word(name, "silent"))


def only_reports(function: str) -> bool:
    """Whether an error handler that calls this has done nothing about the error."""
    told = r"(print|log|warn)\w*|error|exception|info|debug|critical|write|format(_exc)?|str|repr|type"
    return bool(re.fullmatch(told, function))


def is_observer(maker: str) -> bool:
    """An EMA, a writer or a logger. This is the one guess that may make a fix safe, if its source is out of sight."""
    return _has_word(maker, "ema writer logger") or maker == "ExponentialMovingAverage"


def may_change_its_argument(method: str) -> bool:
    return method != "load_state_dict" and _has_word(method, "apply assign copy load restore resume store swap")


def is_needed_by_every_rank(name: str) -> bool:
    return _has_word(name, "criterion dataloader dataset loader model optimizer sampler scaler scheduler")


def is_setting_of_an_ema(name: str) -> bool:
    return _has_word(name, "acc decay device dir file loss name path rate state")


def names_a_phase(option: str) -> bool:
    return _has_word(option, "eval mode phase resume stage test train training")


def is_about_evaluation(name: str) -> bool:
    return _has_word(name, "dev eval evaluate evaluation infer test val valid validate validation")


def is_about_training(name: str) -> bool:
    return "train" in name.lower()


def is_about_epochs(name: str) -> bool:
    return "epoch" in name.lower()


def is_about_prefixes(name: str) -> bool:
    return "prefix" in name.lower()


def is_foreign_checkpoint(path: str) -> bool:
    """Weights that someone else has published, and that no save in the project writes."""
    return bool(re.search(r"pretrain|backbone|teacher|imagenet|url", path, re.IGNORECASE))


def checkpoint_name(path: str) -> str:
    match = re.search(r"([\w*{}%.-]+)\.(pth|pt|ckpt|bin|tar|safetensors|pkl)$", path)
    return match[0] if match else ""
