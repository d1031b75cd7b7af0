"""Walking a project's folders. It works on strings, which cost far less than `Path`s beside a data set."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ddpfix.project import file_kinds, git
from ddpfix.project.errors import cause_of
from ddpfix.project.patterns import IgnoreFile

_MOST_ENTRIES_TO_SNIFF = 1000
"""A larger folder holds data, and to open each of its files in search of a shebang would take long."""


@dataclass(frozen=True)
class Context:
    """What a folder inherits from those above it."""

    ignores: tuple[IgnoreFile, ...] = ()
    """Innermost first."""
    tracked: frozenset[str] | None = None
    """As `git.tracked_paths` gives them; None outside a repository."""
    submodules: frozenset[str] = frozenset()
    is_own: bool = True
    """False in code that is read, but neither reported nor edited."""
    packages_only: bool = False
    """Whether to keep out of the folders that hold no Python, and of other projects."""

    def ignored(self, path: str) -> bool:
        """A folder's path ends in a separator."""
        if self.tracked and path in self.tracked:
            return False
        verdicts = (file.verdict(path) for file in self.ignores)
        return next((verdict for verdict in verdicts if verdict is not None), False)


class File(NamedTuple):
    real: str
    """Its path without links."""
    is_own: bool
    is_link: bool = False


@dataclass
class Walk:
    python: dict[str, File] = field(default_factory=dict)
    launch: dict[str, Context] = field(default_factory=dict)
    """Ignored ones too: few runs need these files, so the patterns are tried later."""
    folders: dict[str, Context] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)
    dangling: dict[str, str] = field(default_factory=dict)
    _real_folders: set[str] = field(default_factory=set)
    _linked_folders: list[tuple[str, Context]] = field(default_factory=list)

    def descend(self, top: str, context: Context) -> None:
        """Collect what is below `top`, apart from what lies behind a link to a folder."""
        pending = [(top, os.path.realpath(top), context)]
        while pending:
            folder, real, context = pending.pop()
            entries = self._entries(folder, context)
            if context.packages_only and "python" not in map(file_kinds.kind_by_name, entries):
                continue
            if folder != top:
                if _is_passed_over(folder, entries, context):
                    continue
                if _is_submodule(folder, entries, context):
                    context = replace(context, is_own=False)
            context = self.folders[folder] = _context_in(folder, entries, context)
            self._real_folders.add(real)
            for name, entry in entries.items():
                if not _is_folder(entry):
                    self._add_file(entry, real, context, sniff=len(entries) <= _MOST_ENTRIES_TO_SNIFF)
                elif name in file_kinds.SKIPPED_FOLDERS or (folder != top and file_kinds.is_copy(folder, name)):
                    continue
                elif entry.is_symlink():
                    if not context.ignored(entry.path):
                        self._linked_folders.append((entry.path, context))
                elif not context.ignored(entry.path + os.sep):
                    pending.append((entry.path, os.path.join(real, name), context))

    def follow_links(self) -> None:
        """Add what lies behind the links to folders. Links in there are not followed in turn, so there are no loops."""
        walked = set(self._real_folders)
        for link, context in sorted(self._linked_folders, key=lambda pair: pair[0]):
            if link not in self.folders:
                # A link that leads out of the project mostly leads to a data set.
                leads_out = os.path.realpath(link) not in walked
                self.descend(link, replace(context, is_own=False, packages_only=leads_out))

    def _add_file(self, entry: os.DirEntry[str], real_folder: str, context: Context, *, sniff: bool) -> None:
        path, kind = entry.path, file_kinds.kind_by_name(entry.name)
        if sniff and file_kinds.may_have_shebang(entry.name):
            kind = file_kinds.kind_by_shebang(path) or kind
        if kind == "launch" and context.is_own:
            self.launch[path] = context
        elif kind == "python" and not context.ignored(path):
            if not entry.is_symlink():
                self.python[path] = File(os.path.join(real_folder, entry.name), context.is_own)
            elif os.path.exists(path):
                self.python[path] = File(os.path.realpath(path), context.is_own, is_link=True)
            elif context.is_own:
                self.dangling[path] = f"is a link to {os.readlink(path)}, which leads to no file"

    def _entries(self, folder: str, context: Context) -> dict[str, os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return {entry.name: entry for entry in entries}
        except OSError as error:
            if context.is_own:
                self.unreadable[folder] = f"cannot be listed: {cause_of(error)}"
            return {}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # `is_dir` raises at a loop of links


def _is_passed_over(folder: str, entries: dict[str, os.DirEntry[str]], context: Context) -> bool:
    return (
        any(mark in entries for mark in file_kinds.ENVIRONMENT_MARKS)
        or (".git" in entries and context.tracked is not None and git.is_worktree(folder))
        or (context.packages_only and (".git" in entries or "pyproject.toml" in entries))
    )


def _is_submodule(folder: str, entries: dict[str, os.DirEntry[str]], context: Context) -> bool:
    """A clone inside a repository counts as one, but not a folder whose files the repository has since taken over."""
    is_named = folder in context.submodules or (".git" in entries and context.tracked is not None)
    return is_named and folder + os.sep not in (context.tracked or ())


def _context_in(folder: str, entries: dict[str, os.DirEntry[str]], context: Context) -> Context:
    prefix = os.path.join(folder, "")
    if ".git" in entries:
        private = IgnoreFile(os.path.join(folder, ".git", "info", "exclude"), prefix)
        context = replace(context, ignores=(private,), tracked=frozenset(git.tracked_paths(folder)))
    if ".gitmodules" in entries:
        context = replace(context, submodules=context.submodules | git.submodules(folder))
    if ".gitignore" in entries:
        context = replace(context, ignores=(IgnoreFile(prefix + ".gitignore", prefix), *context.ignores))
    return context
