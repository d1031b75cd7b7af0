"""Running roots on every core."""

from __future__ import annotations

import gc
import multiprocessing
import os
import signal
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread
from typing import cast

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


def _serve(runner: _Runner, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    gc.freeze()
    Thread(target=_end_with_parent, daemon=True).start()
    with suppress(Exception):  # the parent sees the pipe close, and does the work itself
        while True:
            pipe.send({entry: runner.run(entry) for entry in pipe.recv()})


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class Pool:
    """Works in this process until there is enough to do. If a process dies, only time is lost."""

    def __init__(self, project: Project, rules: Collection[str], limits: Limits, progress: Progress | None) -> None:
        self._project, self._progress = project, progress or (lambda done, total: None)
        self._runner = _Runner(project, rules, limits)
        self._processes: dict[Connection, BaseProcess] = {}
        self._holders: dict[Path, Connection] = {}
        """Which process has run a root of each file, and so has its tree."""
        self._cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._may_fork = self._cores > 1 and "fork" in multiprocessing.get_all_start_methods()

    def run_all(self, entries: Sequence[EntryPoint]) -> list[RootResult]:
        results: dict[EntryPoint, RootResult] = {}
        try:
            self._start_if_worth_it(entries)
            for done in self._in_processes(entries):
                results |= done
                self._progress(len(results), len(entries))
        except (EOFError, OSError):
            self.close()
        for entry in entries:
            if entry not in results:
                results[entry] = self._runner.run(entry)
                self._progress(len(results), len(entries))
        return [results[entry] for entry in entries]

    def _start_if_worth_it(self, entries: Sequence[EntryPoint]) -> None:
        sizes = (len(self._project.raw(entry.path)) for entry in entries)
        if self._may_fork and len(entries) > 1 and sum(sizes) > _WORTH_A_POOL:
            self._may_fork = False
            for _ in range(min(self._cores, _MOST_WORKERS)):
                ours, theirs = multiprocessing.Pipe()
                with theirs:
                    process = multiprocessing.get_context("fork").Process(target=_serve, args=(self._runner, theirs))
                    process.start()
                self._processes[ours] = process

    def _in_processes(self, entries: Sequence[EntryPoint]) -> Iterator[dict[EntryPoint, RootResult]]:
        """Each takes the roots of the files that it holds, then those of files that none holds, then the others'."""
        queues: dict[Connection | None, deque[EntryPoint]] = defaultdict(deque)
        for entry in entries:
            queues[self._holders.get(entry.path)].append(entry)
        size = 1 + len(entries) // (self._cores * _CHUNKS_PER_WORKER)

        def give_work(pipe: Connection) -> bool:
            queue = queues[pipe] or queues[None] or max(queues.values(), key=len)
            if chunk := [queue.popleft() for _ in range(min(size, len(queue)))]:
                pipe.send(chunk)
            return bool(chunk)

        busy = list(filter(give_work, self._processes))
        while busy:
            pipe = cast("Connection", wait(busy)[0])
            done: dict[EntryPoint, RootResult] = pipe.recv()
            if not give_work(pipe):
                busy.remove(pipe)
            self._holders.update({entry.path: pipe for entry, result in done.items() if result.is_entry_file})
            yield done

    def close(self) -> None:
        while self._processes:
            pipe, process = self._processes.popitem()
            process.kill()
            process.join()
            pipe.close()
