"""What git knows about a folder."""

from __future__ import annotations

import os
import re
import subprocess

from ddpfix.project.reading import head_of

_REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_SUBMODULE_PATH = re.compile(rb'^\s*path\s*=\s*"?(.*?)["/]*\s*$', re.MULTILINE)


def tracked_paths(repository: str) -> set[str]:
    """The tracked files, and the folders that hold them, each with a separator at its end. Empty if git cannot say."""
    # Within a hook, these name the repository that is being committed to, which may be another.
    environment = {key: value for key, value in os.environ.items() if key not in _REPOSITORY_VARIABLES}
    # A repository's configuration can name a program as its monitor, and ddpfix runs nothing of the user's.
    command = ["git", "-c", "core.fsmonitor=", "ls-files", "-z"]
    try:
        done = subprocess.run(command, cwd=repository, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError:
        return set()
    prefix = os.path.join(repository, "")
    files = {prefix + name for name in os.fsdecode(done.stdout).replace("/", os.sep).split("\0") if name}
    folders: set[str] = set()
    for path in files:
        while (path := path.rpartition(os.sep)[0]) and path + os.sep not in folders:
            folders.add(path + os.sep)
    return files | folders


def submodules(folder: str) -> set[str]:
    """The folders that `.gitmodules` names. A copy of a project often has that file, and no `.git`."""
    names = _SUBMODULE_PATH.findall(head_of(os.path.join(folder, ".gitmodules"), 1_000_000))
    return {os.path.normpath(os.path.join(folder, os.fsdecode(name))) for name in names}


def is_worktree(folder: str) -> bool:
    """Whether this is a second checkout of a repository, as `git worktree add` makes."""
    return head_of(os.path.join(folder, ".git"), 10_000).rstrip().split(b"/")[-2:-1] == [b"worktrees"]
