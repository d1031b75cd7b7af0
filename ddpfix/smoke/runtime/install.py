"""Apply every patch. Those for a library wait until the script imports it."""

from __future__ import annotations

from types import ModuleType

from . import entry, failures, journal, processes, trackers  # noqa: F401 (ddpfix_enter looks `entry` up)
from .files import native, operations
from .patching import when_imported


def install() -> None:
    operations.install()
    native.install()
    failures.install()
    processes.install()
    trackers.install()
    when_imported("torch", _install_in_torch, on_error=_report_unusable_torch)


def _install_in_torch(torch: ModuleType) -> None:
    from . import loaders
    from .gpu import amp, compiler, cuda_api, data_parallel, device_queries, pinning, placement, tensors

    for part in (cuda_api, placement, tensors, device_queries, pinning, amp, compiler, data_parallel, loaders):
        part.install()
    if torch.distributed.is_available():
        from .ranks import collectives, ddp, gloo, groups, rendezvous, sharding, sync_batch_norm

        for part in (rendezvous, groups, gloo, collectives, ddp, sync_batch_norm, sharding):
            part.install()


def _report_unusable_torch(error: Exception) -> None:
    journal.write("torch_unusable", message=failures.summary(error))
