"""Which files a project holds, and which of them were asked about."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ddpfix.project.file_kinds import COPIES, kind_by_name
from ddpfix.project.roots import Roots, holds_home, is_marked
from ddpfix.project.walk import Context, File, Walk


@dataclass
class Listing:
    files: list[Path]
    """The Python files. One with several names is listed once, under its own if that is here."""
    chosen: set[Path]
    """Those that lie under the paths that were asked for, and are the project's own."""
    chosen_folders: dict[str, Context]
    links: dict[Path, Path] = field(default_factory=dict)
    """Each further name of a file, with the name that it is listed under."""
    unreadable: dict[Path, str] = field(default_factory=dict)
    """The folders under those paths that cannot be listed, with the cause."""
    dangling: dict[Path, str] = field(default_factory=dict)
    launch: dict[str, Context] = field(default_factory=dict)

    @cached_property
    def launch_files(self) -> list[Path]:
        return sorted(Path(name) for name, context in self.launch.items() if not context.ignored(name))

    def why_not_new(self, path: Path) -> str | None:
        """Why no module may be created here. It has to be one that git would commit, and a later run would see."""
        context = self.chosen_folders.get(str(path.parent))
        if context is None:
            return "is outside the paths that were given"
        if path.suffix != ".py":
            return "is not a module"
        if os.path.lexists(path) or os.path.isdir(path.with_suffix("")):
            return "takes a name that is in use"
        return "git ignores" if context.ignored(str(path)) else None


def list_files(roots: Roots, targets: Sequence[Path]) -> Listing:
    walk = _walk(roots, targets)
    by_real: dict[str, str] = {}
    for name, file in sorted(walk.python.items(), key=lambda pair: pair[1].is_link):
        by_real.setdefault(file.real, name)
    listed = {name: by_real[file.real] for name, file in walk.python.items()}
    paths = {name: Path(name) for name in sorted(by_real.values(), key=lambda name: name.split(os.sep))}

    # A link does not make a submodule's file the project's own, unless the link itself is named.
    named = set(map(str, targets))
    own = [name for name in _under(targets, listed) if walk.python[name].is_own]
    chosen = {paths[listed[name]] for name in own if name in named or walk.python[listed[name]].is_own}
    return Listing(
        list(paths.values()),
        chosen,
        {name: walk.folders[name] for name in _under(targets, walk.folders) if walk.folders[name].is_own},
        {Path(name): paths[first] for name, first in listed.items() if name != first},
        {Path(name): walk.unreadable[name] for name in _under(targets, walk.unreadable)},
        {Path(name): walk.dangling[name] for name in _under(targets, walk.dangling)},
        walk.launch,
    )


def list_names(root: Path, paths: Collection[Path]) -> Listing:
    """The listing of files that are not on the disk."""
    launch = {str(path): Context() for path in paths if kind_by_name(path.name) == "launch"}
    files = sorted(path for path in paths if str(path) not in launch)
    folders = {str(folder): Context() for path in paths for folder in path.parents if folder.is_relative_to(root)}
    return Listing(files, set(files), folders, launch=launch)


def _walk(roots: Roots, targets: Sequence[Path]) -> Walk:
    """A target is taken even where the walk would have passed it over, or left it to others."""
    walk, root = Walk(), roots.project
    is_home = holds_home(root) and not is_marked(root) and root not in targets
    walk.descend(str(root), Context(packages_only=is_home))
    if str(roots.settings) not in walk.folders:
        walk.descend(str(roots.settings), Context())
    for target in map(str, targets):
        is_done = target in walk.folders and walk.folders[target].is_own and not is_home
        if not os.path.isdir(target):
            walk.python[target] = File(os.path.realpath(target), is_own=True, is_link=os.path.islink(target))
        elif not is_done or os.path.basename(target) in COPIES:
            walk.descend(target, Context())
    walk.follow_links()
    return walk


def _under(targets: Sequence[Path], names: Iterable[str]) -> list[str]:
    prefixes = tuple(os.path.join(target, "") for target in targets)
    return [name for name in names if (name + os.sep).startswith(prefixes)]
