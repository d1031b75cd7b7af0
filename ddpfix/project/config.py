"""The `[tool.ddpfix]` table of `pyproject.toml`."""

from __future__ import annotations

import sys
from collections.abc import Collection, Iterable
from dataclasses import dataclass, fields
from keyword import iskeyword
from pathlib import Path
from typing import Any

from ddpfix.findings import LAUNCHES
from ddpfix.project.errors import InputError, cause_of


@dataclass(frozen=True)
class Config:
    select: tuple[str, ...] | None = None
    """The rules to run; None for all."""
    ignore: tuple[str, ...] = ()
    launches: tuple[str, ...] = LAUNCHES
    """Only faults that show in one of these are reported."""
    exclude: tuple[str, ...] = ()
    """Patterns as in `.gitignore`, for files that are neither reported nor edited."""
    unwrap: str | None = None
    """The project's shared helper, as `pkg.module:function`."""
    wrappers: tuple[str, ...] = ()
    """Dotted names of callables that wrap a model."""


def read_config(root: Path, rules: Collection[str] | None = None) -> Config:
    """The configuration of the project at `root`. Its rule names are checked against `rules`, if those are given."""
    path = root / "pyproject.toml"
    try:
        return _config_from(_read_table(path), rules)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def require_known(kind: str, names: Iterable[str], known: Collection[str], where: str = "") -> None:
    for name in names:
        if name not in known:
            raise InputError(unknown_name(kind, name, known, where))


def unknown_name(kind: str, name: str, known: Collection[str], where: str = "") -> str:
    """A complaint that offers the nearest name that is known."""
    from difflib import get_close_matches

    nearest = get_close_matches(name.lower(), known, n=1)
    hint = f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from {', '.join(known)}."
    return f"unknown {kind} '{name}'{where}. {hint}"


def _read_table(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise InputError(f"cannot be read: {cause_of(error)}") from None
    if b"ddpfix" not in data:
        return {}
    if sys.version_info >= (3, 11):
        import tomllib
    else:
        import tomli as tomllib
    try:
        tools = tomllib.loads(data.decode("utf-8-sig")).get("tool", {})
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid TOML: {error}") from None
    table = tools.get("ddpfix", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise InputError("tool.ddpfix must be a table")
    return table


def _config_from(table: dict[str, Any], rules: Collection[str] | None) -> Config:
    require_known("key", table, [field.name for field in fields(Config)], " in [tool.ddpfix]")
    lists = {key: _strings(key, value) for key, value in table.items() if key != "unwrap"}
    if rules is not None:
        for key in ("select", "ignore"):
            require_known("rule", lists.get(key, ()), rules, f" in tool.ddpfix.{key}")
    require_known("launch", lists.get("launches", ()), LAUNCHES, " in tool.ddpfix.launches")
    if lists.get("launches") == ():
        raise InputError(f"tool.ddpfix.launches needs at least one of {', '.join(LAUNCHES)}")
    for name in lists.get("wrappers", ()):
        if not _is_dotted_name(name):
            raise InputError(f"tool.ddpfix.wrappers takes dotted names such as 'pkg.module.wrap', not {name!r}")
    return Config(unwrap=_helper_name(table.get("unwrap")), **lists)


def _strings(key: str, value: object) -> tuple[str, ...]:
    if not isinstance(value, list) or not all(isinstance(item, str) for item in value):
        raise InputError(f"tool.ddpfix.{key} must be a list of strings, not {value!r}")
    return tuple(value)


def _helper_name(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str):
        module, _, function = value.partition(":")
        if _is_dotted_name(module) and _is_dotted_name(function) and "." not in function:
            return value
    raise InputError(f"tool.ddpfix.unwrap must look like 'pkg.module:function', not {value!r}")


def _is_dotted_name(name: str) -> bool:
    return all(part.isidentifier() and not iskeyword(part) for part in name.split("."))
