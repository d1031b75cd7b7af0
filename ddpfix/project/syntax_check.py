"""Finding the files that do not parse, among those that the analysis never opens."""

from __future__ import annotations

import mmap
import os
import signal
from collections.abc import Callable
from pathlib import Path
from types import TracebackType

from ddpfix.project.parsing import surely_parses
from ddpfix.project.project import Project

_FILES_WORTH_A_PROCESS = 40


class SyntaxCheck:
    """Checks the syntax of every file that is reported on, and leaves the causes in `Project.errors`.

    Entering it starts a second process at the last file, if that pays. `finish` works from the first, until the two
    meet. They share one byte for each file, set once the file is known to be fine; so if the second process dies,
    only time is lost.
    """

    def __init__(self, project: Project) -> None:
        self._project = project
        self._files = [path for path in project.files if project.covers(path)]
        self._is_fine = mmap.mmap(-1, len(self._files) + 1)
        self._worker: int | None = None

    def __enter__(self) -> SyntaxCheck:
        if len(self._files) >= _FILES_WORTH_A_PROCESS and hasattr(os, "fork") and (os.cpu_count() or 1) > 1:
            try:
                self._worker = os.fork()
            except OSError:
                return self
            if self._worker == 0:
                self._work_backwards()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._worker:
            os.kill(self._worker, signal.SIGKILL)
            os.waitpid(self._worker, 0)

    def finish(self, progress: Callable[[int, int], None] | None = None) -> None:
        for index, path in enumerate(self._files):
            if self._project.is_parsed(path):
                self._is_fine[index] = True
        for index, path in enumerate(self._files):
            if not self._is_fine[index]:
                if not self._passes(path):
                    self._project.tree(path)
                if progress:
                    progress(index, len(self._files))

    def _work_backwards(self) -> None:
        try:
            parent = os.getppid()
            for index in reversed(range(len(self._files))):
                if os.getppid() != parent:
                    break
                self._is_fine[index] = self._is_fine[index] or self._passes(self._files[index])
        finally:
            os._exit(0)

    def _passes(self, path: Path) -> bool:
        text = self._project.text(path)
        return path not in self._project.errors and surely_parses(text)
