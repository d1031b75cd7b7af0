"""Streams and events. The CPU does its work in order, so there is never anything to wait for."""

from __future__ import annotations

import time
from contextlib import nullcontext
from functools import lru_cache
from typing import Any, ContextManager, NoReturn

from ..emulation_errors import Unsupported
from . import devices


class _MissingAttribute(Unsupported, AttributeError):
    pass


class Stub:
    """A stub that has only some of the real object's attributes."""

    def __getattr__(self, name: str) -> NoReturn:
        raise _MissingAttribute(f"`{name}` of CUDA's {type(self).__name__}")


class Event(Stub):
    def __init__(self, *args: Any, **options: Any) -> None:
        self.device = devices.named()
        self._recorded = time.perf_counter()

    def record(self, stream: Any = None) -> None:
        self._recorded = time.perf_counter()

    def elapsed_time(self, end_event: Event) -> float:
        return (end_event._recorded - self._recorded) * 1000

    def query(self) -> bool:
        return True

    def wait(self, stream: Any = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream(Stub):
    cuda_stream = stream_id = 0

    def __init__(self, device: Any = None, priority: int = 0, **options: Any) -> None:
        self.device = devices.named(device)
        self.device_index = self.device.index
        self.priority = priority

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def wait_event(self, event: Event) -> None:
        pass

    def wait_stream(self, stream: Stream) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def __enter__(self) -> Stream:
        return self

    def __exit__(self, *error: object) -> None:
        pass


_stream_of_gpu = lru_cache(maxsize=None)(Stream)


def default_stream(device: Any = None) -> Stream:
    return _stream_of_gpu(devices.index_of(device))


def on_stream(stream: Stream | None) -> ContextManager[None]:
    return nullcontext()
