"""Results as JSON. Reading them back builds nothing but ddpfix's own records."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from enum import Enum
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

Json = Any
_OWN_PACKAGES = ("ddpfix.", "codemods.")


def encode(value: object) -> Json:
    """Everything but a scalar becomes a list that starts with its type. Equal values give equal lists."""
    kind = type(value)
    if value is None or kind in (str, int, bool, float):
        return value
    if isinstance(value, Path):
        return ["path", str(value)]
    if isinstance(value, frozenset):
        return ["frozenset", *sorted(map(encode, value), key=repr)]
    name = kind.__name__ if kind in (tuple, list) else f"{kind.__module__}:{kind.__name__}"
    if isinstance(value, tuple | list):
        return [name, *map(encode, value)]
    if isinstance(value, Enum):
        return [name, value.name]
    if is_dataclass(value):
        return [name, *(encode(getattr(value, one.name)) for one in fields(value))]
    raise TypeError(f"{kind.__name__} is not plain data")


def decode(data: Json) -> Any:
    return _builder(data[0])([decode(item) for item in data[1:]]) if type(data) is list else data


@cache
def _builder(name: str) -> Callable[[list[Any]], object]:
    if name == "path":
        path = cache(Path)
        return lambda items: path(items[0])
    if name in ("tuple", "list", "frozenset"):
        return tuple if name == "tuple" else list if name == "list" else frozenset
    module, _, attribute = name.partition(":")
    kind = getattr(import_module(module), attribute) if module.startswith(_OWN_PACKAGES) else None
    if isinstance(kind, type) and issubclass(kind, Enum):
        return lambda items: kind[items[0]]
    if isinstance(kind, type) and (issubclass(kind, tuple) or is_dataclass(kind)):
        return lambda items: kind(*items)
    raise TypeError(f"{name} is not plain data")
