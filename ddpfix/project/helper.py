"""Whether the helper that the configuration names is there. Fixes import it, so a typing error would break them all."""

from __future__ import annotations

import re
from pathlib import Path

from ddpfix.project.errors import InputError
from ddpfix.project.project import Project


def require_helper(project: Project, helper: str) -> None:
    """Refuse a helper that is missing from a package of the project. One in another package is taken on trust."""
    module, _, function = helper.partition(":")
    package, *below = module.split(".")
    places = [top.joinpath(*below) for top in _top_level(project, package)]
    if places and not any(_may_define(project, place, function) for place in places):
        lack = f"{module} has no '{function}'" if any(map(_files_of, places)) else f"there is no module {module}"
        raise InputError(f"{project.settings_file}: tool.ddpfix.unwrap names a helper, but {lack}")


def _top_level(project: Project, name: str) -> list[Path]:
    """The project's modules and packages of that name, without a suffix, apart from those inside another package."""
    places = (path.parent if path.name == "__init__.py" else path.with_suffix("") for path in project.files)
    return [place for place in places if place.name == name and not (place.parent / "__init__.py").exists()]


def _files_of(place: Path) -> list[Path]:
    """On the disk, as a module may be compiled, or generated and ignored."""
    return [*place.parent.glob(f"{place.name}.*"), *place.glob("__init__.*")]


def _may_define(project: Project, place: Path, function: str) -> bool:
    sign = re.compile(rf"\b{function}\b|\bimport\s*\*|\b__getattr__\b")
    return any(path not in project.files or sign.search(project.text(path)) for path in _files_of(place))
