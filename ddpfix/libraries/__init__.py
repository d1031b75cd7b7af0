"""What torch, accelerate and others do, as data: one file for each library."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache

from ddpfix.libraries import (
    accelerate,
    apex,
    deepspeed,
    fairscale,
    fsdp,
    horovod,
    ignite,
    lightning,
    loaders,
    openmmlab,
    python,
    ray,
    super_gradients,
    timm,
    torch,
    torch_geometric,
    torchmetrics,
    transformers,
    wandb,
)
from ddpfix.libraries.schema import Collective, LoaderFactory, Meaning, Trait

_FILES = (accelerate, apex, deepspeed, fairscale, fsdp, horovod, ignite, lightning, loaders, openmmlab, python, ray,
          super_gradients, timm, torch, torch_geometric, torchmetrics, transformers, wandb)  # fmt: skip
_ENTRIES = {key: entry for file in _FILES for key, entry in file.LIBRARY.names.items()}
_COLLECTIVES = {key: entry for key, entry in _ENTRIES.items() if isinstance(entry, Collective)}
MEANINGS = {key: entry.role if isinstance(entry, Collective) else entry for key, entry in _ENTRIES.items()}
_TRAITS = {(key, trait) for file in _FILES for trait, keys in file.LIBRARY.traits.items() for key in keys}
_PROPERTIES = {key for file in _FILES for key in file.LIBRARY.properties}
_OWNERS = {key.partition(":")[0] for key in MEANINGS}
PACKAGES = frozenset(key.partition(":")[0].partition(".")[0] for key in MEANINGS)
SHARED_DECISIONS = frozenset(key.partition(":")[2] for key, trait in _TRAITS if trait is Trait.SHARED_DECISION)
FACTORY_KEYWORDS = frozenset(meaning.keyword for meaning in MEANINGS.values() if isinstance(meaning, LoaderFactory))


def _keys(dotted: str) -> Iterator[str]:
    """The keys that match a name, the closest first."""
    yield f"{dotted}:"
    package, _, name = dotted.rpartition(".")
    while package:
        yield from (f"{package}:{name}", f"{package}:*")
        if name[:1].isupper():
            yield f"{package}:<class>"
        package = package.rpartition(".")[0]


@cache
def _key(dotted: str) -> str | None:
    return next((key for key in _keys(dotted) if key in MEANINGS), None)


def meaning_of(dotted: str) -> Meaning | None:
    """What a name such as `torch.nn.parallel.DataParallel` does, under any of its import paths."""
    key = _key(dotted)
    return MEANINGS[key] if key else None


def has_members(owner: str) -> bool:
    """Whether members are listed under a class's own name, and not just under its package's."""
    return owner in _OWNERS


def is_member(dotted: str) -> bool:
    owner, _, name = dotted.rpartition(".")
    return f"{owner}:{name}" in MEANINGS if has_members(owner) else _key(dotted) is not None


def is_property(dotted: str) -> bool:
    return _key(dotted) in _PROPERTIES


def collective_of(dotted: str) -> Collective | None:
    """The details of a name whose role is that of a collective."""
    return _COLLECTIVES.get(_key(dotted) or "")


@cache
def has_trait(dotted: str, trait: Trait) -> bool:
    return any((key, trait) in _TRAITS for key in _keys(dotted))
