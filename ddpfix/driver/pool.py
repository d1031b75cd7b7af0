"""Running roots on every core."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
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
_CHUNKS_PER_WORKER = 100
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


def _run(entries: list[EntryPoint]) -> list[RootResult]:
    return list(map(_inherited[-1].run, entries))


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
        self._processes: list[ProcessPoolExecutor] = []
        self._holders: dict[Path, ProcessPoolExecutor] = {}
        """Which has run a root of each file, and so has its tree."""
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._may_fork = self._cores > 1 and "fork" in multiprocessing.get_all_start_methods()

    def run_all(self, entries: Sequence[EntryPoint]) -> list[RootResult]:
        results: dict[EntryPoint, RootResult] = {}
        with suppress(BrokenProcessPool, OSError):
            for done in self._in_processes(entries):
                results.update(done)
                self._progress(len(results), len(entries))
        for entry in entries:
            if entry not in results:
                results[entry] = self._runner.run(entry)
                self._progress(len(results), len(entries))
        return [results[entry] for entry in entries]

    def _in_processes(self, entries: Sequence[EntryPoint]) -> Iterator[Iterable[tuple[EntryPoint, RootResult]]]:
        may_start = self._may_fork and not self._processes and len(entries) > 1
        if may_start and sum(len(self._project.raw(entry.path)) for entry in entries) > _WORTH_A_POOL:
            context, count = multiprocessing.get_context("fork"), min(self._cores, _MOST_WORKERS)
            self._processes = [ProcessPoolExecutor(1, context, _start_worker, (self._runner,)) for _ in range(count)]
        queues: dict[ProcessPoolExecutor | None, deque[EntryPoint]] = defaultdict(deque)
        for entry in entries:
            queues[self._holders.get(entry.path)].append(entry)
        size = 1 + len(entries) // (self._cores * _CHUNKS_PER_WORKER)
        running: dict[Future[list[RootResult]], tuple[ProcessPoolExecutor, list[EntryPoint]]] = {}
        idle = list(self._processes)
        while idle:
            for process in idle:
                queue = queues[process] or queues[None] or max(queues.values(), key=len)
                if chunk := [queue.popleft() for _ in range(min(size, len(queue)))]:
                    running[process.submit(_run, chunk)] = process, chunk
            idle = []
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                process, chunk = running.pop(future)
                done = list(zip(chunk, future.result(), strict=True))
                self._holders.update({entry.path: process for entry, result in done if result.is_entry_file})
                idle.append(process)
                yield done

    def close(self) -> None:
        for process in self._processes:
            process.shutdown(cancel_futures=True)
