"""Apply every patch. Those for a library wait until the script imports it."""

from __future__ import annotations

from types import ModuleType

from . import clock, coverage, entry, failures, journal, launcher, processes, trackers  # noqa: F401 (for ddpfix_enter)
from .files import accesses, native, operations
from .patching import when_imported


def install() -> None:
    for part in (operations, native, accesses, failures, processes, trackers, launcher, clock, coverage):
        part.install()
    when_imported("torch", _install_in_torch, on_error=_report_unusable_torch)


def _install_in_torch(torch: ModuleType) -> None:
    from . import loaders
    from .gpu import amp, compiler, cuda_api, data_parallel, device_queries, pinning, placement, tensors
    from .ranks import optimizers

    for part in (cuda_api, placement, tensors, device_queries, pinning, amp, compiler, data_parallel, loaders):
        part.install()
    optimizers.install()
    if torch.distributed.is_available():
        from .ranks import collectives, ddp, gloo, groups, rendezvous, sharding, sync_batch_norm

        for part in (rendezvous, groups, gloo, collectives, ddp, sync_batch_norm, sharding):
            part.install()


def _report_unusable_torch(error: Exception) -> None:
    journal.write("torch_unusable", message=failures.summary(error))
