"""What torch, accelerate and others do, as data: one file for each library."""

from __future__ import annotations

from functools import cache

from ddpfix.libraries import (
    accelerate,
    apex,
    ignite,
    left_alone,
    loaders,
    openmmlab,
    python,
    ray,
    super_gradients,
    torch,
    transformers,
)
from ddpfix.libraries.schema import LoaderFactory, Meaning

_FILES = (accelerate, apex, ignite, left_alone, loaders, openmmlab, python, ray, super_gradients, torch, transformers)
_MEANINGS = {key: meaning for file in _FILES for key, meaning in file.LIBRARY.names.items()}
_PROPERTIES = {key for file in _FILES for key in file.LIBRARY.properties}
PACKAGES = frozenset(key.partition(":")[0].partition(".")[0] for key in _MEANINGS)
FACTORY_KEYWORDS = frozenset(meaning.keyword for meaning in _MEANINGS.values() if isinstance(meaning, LoaderFactory))


@cache
def _key(dotted: str) -> str | None:
    if f"{dotted}:" in _MEANINGS:
        return f"{dotted}:"
    package, _, name = dotted.rpartition(".")
    while package:
        for key in (f"{package}:{name}", f"{package}:*"):
            if key in _MEANINGS:
                return key
        package = package.rpartition(".")[0]
    return None


def meaning_of(dotted: str) -> Meaning | None:
    """What a name such as `torch.nn.parallel.DataParallel` does, under any of its import paths."""
    key = _key(dotted)
    return _MEANINGS[key] if key else None


def is_property(dotted: str) -> bool:
    return _key(dotted) in _PROPERTIES
