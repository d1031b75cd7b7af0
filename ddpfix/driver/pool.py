"""Running roots on every core."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from threading import Thread

from ddpfix.driver import stack
from ddpfix.driver.entry_points import EntryPoint, RootResult
from ddpfix.driver.worker import Worker
from ddpfix.flow.domain.limits import Limits
from ddpfix.project import Project

Progress = Callable[[int, int], None]

_WORTH_A_POOL = 150_000
"""Bytes of source. Below this, starting processes costs more than it saves."""
_MOST_WORKERS = 8
_MOST_PARSED = 9_000_000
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


_inherited: list[_Runner] = []


"""How a forked process finds its runner."""


def _run(entry: EntryPoint) -> RootResult:
    return _inherited[-1].run(entry)


def _start_worker(runner: _Runner) -> None:
    _inherited.append(runner)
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
        results: list[RootResult] = []
        with suppress(BrokenProcessPool, OSError):
            for result in self._in_processes(entries):
                results.append(result)
                self._progress(len(results), len(entries))
        for entry in entries[len(results) :]:
            results.append(self._runner.run(entry))
            self._progress(len(results), len(entries))
        return results

    def _in_processes(self, entries: Sequence[EntryPoint]) -> Iterable[RootResult]:
        may_start = self._may_fork and not self._executor and len(entries) > 1
        if may_start and sum(len(self._project.raw(entry.path)) for entry in entries) > _WORTH_A_POOL:
            workers, context = min(self._cores, _MOST_WORKERS), multiprocessing.get_context("fork")
            self._executor = ProcessPoolExecutor(workers, context, _start_worker, (self._runner,))
        chunk = 16 if all(entry.is_syntax_check for entry in entries) else 1
        return self._executor.map(_run, entries, chunksize=chunk) if self._executor else ()

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
