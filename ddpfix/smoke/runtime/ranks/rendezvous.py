"""Ranks rendezvous through a file. A TCPStore would listen on every interface, at a port that a real run may have."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import inspect
import itertools
import os
import socket
import sys
from typing import Any

from torch._C._distributed_c10d import FileStore, HashStore, Store, TCPStore

from .. import disk, settings
from ..files import accesses
from ..patching import Function, when_imported, wrap

_held_ports: list[int] = []


def install() -> None:
    module = sys.modules["torch.distributed.rendezvous"]
    wrap(module, "_create_c10d_store", _store_for_port)
    wrap(TCPStore, "__init__", _keep_on_loopback)
    for name in ("get", "wait"):
        wrap(Store, name, accesses.wait_otherwise)
    wrap(FileStore, "__init__", _keep_in_scratch)
    when_imported("torch.distributed.elastic.rendezvous.static_tcp_rendezvous", _give_launcher_a_private_store)


def use_loopback() -> None:
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))
    os.environ.update(GLOO_SOCKET_IFNAME=loopback, TP_SOCKET_IFNAME=loopback)


def next_rendezvous_file(name: str, rank: int) -> str:
    """A path that all ranks agree on: the n-th time that each asks for this name, they get the n-th."""
    for attempt in itertools.count():
        rendezvous = _scratch_file(f"{name}-{attempt}")
        try:
            os.close(disk.open(f"{rendezvous}-rank{rank}", os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            continue
        break
    return rendezvous


def release_ports() -> None:
    while _held_ports:
        os.close(_held_ports.pop())


def _scratch_file(name: str) -> str:
    return os.path.join(settings.current().scratch, f"rendezvous-{name}")


def _store_for_port(
    _: Function, hostname: str, port: int, rank: int, world_size: int, *args: Any, **kwargs: Any
) -> Any:
    use_loopback()
    if rank == 0:
        _hold(port)
    return FileStore(next_rendezvous_file(f"port{port}", rank), -1)


def _hold(port: int) -> None:
    """Two processes that both take themselves for rank 0 must fail, as they would with a real port."""
    _held_ports.append(disk.open(_scratch_file(f"port{port}"), os.O_CREAT | os.O_WRONLY, 0o600))
    try:
        disk.lockf(_held_ports[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        raise OSError(errno.EADDRINUSE, f"Address already in use: another rank 0 has port {port}") from None


def _keep_in_scratch(init: Function, store: Any, file_name: str, *args: Any, **kwargs: Any) -> None:
    """For `init_method="file://..."`."""
    if not file_name.startswith(settings.current().scratch):
        file_name = _scratch_file(hashlib.sha256(os.fsencode(os.path.abspath(file_name))).hexdigest())
    init(store, file_name, *args, **kwargs)


def _keep_on_loopback(init: Function, store: Any, host_name: str, port: int, *args: Any, **options: Any) -> None:
    """For a script that makes a TCPStore itself."""
    is_master = args[1] if len(args) > 1 else options.get("is_master")
    if is_master and "master_listen_fd" in (inspect.getdoc(init) or "") and "master_listen_fd" not in options:
        listener = socket.create_server((settings.LOOPBACK, port))
        port = listener.getsockname()[1]
        options["master_listen_fd"] = listener.detach()
    init(store, settings.LOOPBACK, port, *args, **options)


def _give_launcher_a_private_store(module: Any) -> None:
    module.TCPStore = lambda *args, **kwargs: HashStore()
