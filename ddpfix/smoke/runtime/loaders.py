"""End each pass over a DataLoader early, without breaking code that counts on its length."""

from __future__ import annotations

import dis
import inspect
from functools import lru_cache
from typing import Any

from torch.utils.data import dataloader

from . import calls, journal, locations, settings, syntax
from .patching import Function, wrap
from .ranks import uneven

_LONGEST_PREDICTION = 100
"""In batches. A longer pass is cut like any other."""


def install() -> None:
    for name in ("__next__", "next"):
        wrap(dataloader._BaseDataLoaderIter, name, _next_batch)
    wrap(dataloader.DataLoader, "__len__", _length)
    wrap(dataloader._BaseDataLoaderIter, "__len__", _length)
    _shorten_subclasses(dataloader.DataLoader)


def _shorten_subclasses(base: Any) -> None:
    """A loader that reuses its workers takes `len(self)` batches from an endless pass, by its own `__len__`."""

    def on_subclass(subclass: Any, /, **kwargs: Any) -> None:
        super(base, subclass).__init_subclass__(**kwargs)
        if "__len__" in vars(subclass):
            wrap(subclass, "__len__", _length)

    base.__init_subclass__ = classmethod(on_subclass)


def _length(length: Function, loader: Any) -> int:
    full: int = length(loader)
    batches = settings.current().batches
    asker = next(frame for frame in locations.outer_frames() if frame.f_code.co_name != "__len__")
    # In `step % (len(loader) // 10)`, a short length would divide by zero.
    if (
        full <= batches
        or _is_prediction(full)
        or (locations.in_user_code(asker) and syntax.takes_a_share_of_a_length(asker))
    ):
        return full
    _note_shortening(getattr(loader, "dataset", None), getattr(loader, "batch_sampler", None))
    return batches


def _next_batch(next_batch: Function, iterator: Any) -> Any:
    taken, batches = iterator._num_yielded, settings.current().batches
    if taken == 0 and calls.world:
        length = _length_if_any(iterator._index_sampler)
        iterator._ddpfix_pass = None if length is None else uneven.Pass(calls.world, length)
    in_group = getattr(iterator, "_ddpfix_pass", None)
    if in_group and taken:
        in_group.end_batch()
    if taken < batches or not _caller_can_stop() or _is_prediction(_length_if_any(iterator._index_sampler)):
        return next_batch(iterator)
    if not (taken == batches and in_group and in_group.outlasts_another()):
        _note_shortening(iterator._dataset, iterator._index_sampler)
        raise StopIteration
    return next_batch(iterator)


def _is_prediction(length: int | None) -> bool:
    """A trainer's `predict()` returns a row for each sample, which scripts set against their labels."""
    if not any(frame.f_code.co_name == "predict" for frame in locations.library_frames()):
        return False
    if length is not None and length <= _LONGEST_PREDICTION:
        return True
    journal.write("prediction_shortened")
    return False


def _note_shortening(dataset: Any, batch_sampler: Any) -> None:
    batch_size = getattr(batch_sampler, "batch_size", None)
    _write_once(_length_if_any(dataset), batch_size if isinstance(batch_size, int) else None)


@lru_cache(maxsize=None)
def _write_once(samples: int | None, batch_size: int | None) -> None:
    journal.write("shortened", samples=samples, batch_size=batch_size)


def _length_if_any(sized: Any) -> int | None:
    try:
        return len(sized)
    except Exception:  # The script itself may never ask.
        return None


def _caller_can_stop() -> bool:
    """A bare `next(batches)` trusts that there are more, and would crash where the real run does not."""
    frames = locations.outer_frames()
    for frame in frames:
        if dis.opname[frame.f_code.co_code[frame.f_lasti]] == "FOR_ITER" or syntax.expects_stop_iteration(frame):
            return True
        if frame.f_code.co_name == "__next__":  # It hands the end on to its own caller.
            continue
        if not syntax.calls_next_without_default(frame):
            return True
        is_generator = frame.f_code.co_flags & inspect.CO_GENERATOR
        return not is_generator and any(map(syntax.expects_stop_iteration, frames))
    return True
