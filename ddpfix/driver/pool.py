"""Running roots on every core."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from threading import Thread
from typing import TypeVar

from ddpfix.driver import stack
from ddpfix.driver.entry_points import EntryPoint, RootResult
from ddpfix.driver.worker import Worker
from ddpfix.flow.domain.limits import Limits
from ddpfix.project import Project
from ddpfix.project.parsing import surely_parses

T = TypeVar("T")
R = TypeVar("R")
Progress = Callable[[int, int], None]

_WORTH_A_POOL = 150_000
"""Bytes of source. Below this, starting processes costs more than it saves."""
_MOST_WORKERS = 8
_MOST_PARSED = 7_000_000
"""Characters. Their trees take some forty times as much memory, so past this a worker starts afresh."""


class _Runner:
    def __init__(self, project: Project, rules: Collection[str], limits: Limits) -> None:
        self._new_worker: Callable[[], Worker] = lambda: Worker(project.edited({}), rules, limits)
        self._worker = self._new_worker()

    def run(self, entry: EntryPoint) -> RootResult:
        result = stack.with_room(lambda: self._worker.run(entry))
        is_full = self._worker.codebase.size > _MOST_PARSED
        if is_full:
            self._worker = self._new_worker()
        if not gc.isenabled():  # the command line turns it off, and a root's heap is full of cycles
            gc.collect(2 if is_full else 0)
        return result

    def check_syntax(self, path: Path) -> str | None:
        """Why a file is refused, if it is."""
        project = self._worker.project
        if not surely_parses(project.text(path)):
            project.tree(path)
        return project.errors.get(path)


_inherited: list[_Runner] = []
"""How a forked process finds its runner."""


def _run(entry: EntryPoint) -> RootResult:
    return _inherited[-1].run(entry)


def _check_syntax(path: Path) -> str | None:
    return _inherited[-1].check_syntax(path)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class Pool:
    """Works in this process until there is enough to do. If a process dies, only time is lost."""

    def __init__(self, project: Project, rules: Collection[str], limits: Limits, progress: Progress | None) -> None:
        self._project, self._progress = project, progress or (lambda done, total: None)
        self._runner = _Runner(project, rules, limits)
        self._executor: ProcessPoolExecutor | None = None
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._may_fork = self._cores > 1 and "fork" in multiprocessing.get_all_start_methods()

    def run_all(self, entries: Sequence[EntryPoint]) -> list[RootResult]:
        return self._map(_run, entries, [entry.path for entry in entries], chunk=1)

    def check_syntax(self, paths: Sequence[Path]) -> list[str | None]:
        return self._map(_check_syntax, paths, paths, chunk=16)

    def _map(self, work: Callable[[T], R], tasks: Sequence[T], paths: Sequence[Path], chunk: int) -> list[R]:
        results: list[R] = []
        _inherited.append(self._runner)
        try:
            may_start = self._may_fork and not self._executor and len(tasks) > 1
            if may_start and sum(len(self._project.raw(path)) for path in paths) > _WORTH_A_POOL:
                workers, context = min(self._cores, _MOST_WORKERS), multiprocessing.get_context("fork")
                self._executor = ProcessPoolExecutor(workers, context, _start_worker)
            try:
                for result in self._executor.map(work, tasks, chunksize=chunk) if self._executor else ():
                    results.append(result)
                    self._progress(len(results), len(tasks))
            except (BrokenProcessPool, OSError):
                self.close()
            for task in tasks[len(results) :]:
                results.append(work(task))
                self._progress(len(results), len(tasks))
        finally:
            _inherited.pop()
        return results

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
        self._executor, self._may_fork = None, False
