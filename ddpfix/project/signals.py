"""The signals that ask a process to end, while it has files half written."""

from __future__ import annotations

import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    """One that is ignored, as under `nohup`, stays so."""
    with ExitStack() as undo:
        for number in _SIGNALS:
            if signal.getsignal(number) is not signal.SIG_IGN:
                undo.callback(signal.signal, number, signal.getsignal(number))
                signal.signal(number, lambda received, _: handler(received))
        yield


@contextmanager
def deferred() -> Iterator[None]:
    """Let the block finish, and deliver the signal then."""
    received: list[int] = []
    try:
        with handled_by(received.append):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])
