"""Follow the processes that a launch starts, and see that the runtime is installed in each."""

from __future__ import annotations

import atexit
import faulthandler
import os
from functools import partial
from typing import Any, Mapping

from . import clock, disk, failures, journal, locations, settings
from .files import accesses, native
from .patching import Function, when_imported, wrap

_registered_pid = 0


def install() -> None:
    if os.environ.get("CUDA_VISIBLE_DEVICES") == settings.NO_REAL_GPUS:
        # The driver still reads it, but the script finds the variable unset.
        del os.environ["CUDA_VISIBLE_DEVICES"]
        os.putenv("CUDA_VISIBLE_DEVICES", settings.NO_REAL_GPUS)
    atexit.register(_on_exit)
    wrap(os, "_exit", _exit_at_once)
    when_imported("subprocess", _follow_subprocess)
    when_imported("multiprocessing.process", lambda module: wrap(module.BaseProcess, "_bootstrap", _bootstrap))
    when_imported("multiprocessing.util", lambda module: wrap(module, "spawnv_passfds", _spawn_with_runtime))
    for method in ("fork", "forkserver"):
        when_imported(f"multiprocessing.popen_{method}", lambda module: wrap(module.Popen, "poll", _poll))
    when_imported("torch.multiprocessing.spawn", lambda module: wrap(module, "_wrap", _run_spawned))


def register(rank: int | None) -> None:
    """Make this a process whose failure is the launch's failure. Helpers and workers are not: their parent decides."""
    global _registered_pid
    if _registered_pid != os.getpid():
        _registered_pid = os.getpid()
        stacks = disk.open(settings.current().stack_file(os.getpid()), os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        faulthandler.enable(stacks)
        faulthandler.register(settings.STACK_SIGNAL, stacks)
    journal.write("began", rank=rank, parent=os.getppid())


def register_rank(rank: int) -> None:
    """Make this one of several ranks."""
    register(rank)
    clock.set_rank(rank)
    accesses.start()


def _on_exit() -> None:
    if _registered_pid == os.getpid():
        journal.write("left")


def _exit_at_once(exit_now: Function, status: int) -> None:
    if _registered_pid == os.getpid():
        journal.write("exiting", location=locations.here())
        journal.write("ended", process=os.getpid(), status=status)
    exit_now(status)


def _bootstrap(bootstrap: Function, process: Any, *args: Any, **kwargs: Any) -> Any:
    home = getattr(getattr(process, "_target", None), "__module__", None) or ""
    if not process.daemon and not home.startswith(("multiprocessing", "concurrent")):
        register(None)
    wrap(process, "run", _run_and_record)
    status = bootstrap(process, *args, **kwargs)
    _on_exit()
    return status


def _run_and_record(function: Function, *args: Any) -> Any:
    try:
        return function(*args)
    except BaseException as error:
        failures.record(error)
        raise


def _run_spawned(run: Function, function: Function, index: int, *args: Any) -> None:
    """`mp.spawn` turns a child's error into text and an exit status, so look before it does."""
    register_rank(index)
    run(partial(_run_and_record, function), index, *args)


def _poll(poll: Function, child: Any, *args: Any, **kwargs: Any) -> Any:
    running = child.returncode is None
    status = poll(child, *args, **kwargs)
    if running and status is not None:
        journal.write("ended", process=child.pid, status=status)
    return status


def _follow_subprocess(subprocess: Any) -> None:
    wrap(subprocess.Popen, "__init__", _start_program)
    wrap(subprocess.Popen, "_handle_exitstatus", _note_exit_status)


def _start_program(start: Function, child: Any, args: Any, *more: Any, **options: Any) -> None:
    if options.get("env") is None:
        os.environ.update(_runtime_variables(os.environ))
    else:
        options["env"] = {**options["env"], **_runtime_variables(options["env"])}
    if options.get("cwd") is not None:
        options["cwd"] = native.redirected(options["cwd"], native.to_read)
    elif isinstance(args, (list, tuple)) and args and "python" not in os.path.basename(os.fsdecode(args[0])):
        args = [native.as_argument(argument) for argument in args]
    start(child, args, *more, **options)


def _note_exit_status(handle: Function, child: Any, *args: Any, **kwargs: Any) -> None:
    handle(child, *args, **kwargs)
    journal.write("ended", process=child.pid, status=child.returncode)


def _spawn_with_runtime(spawn: Function, *args: Any) -> Any:
    os.environ.update(_runtime_variables(os.environ))
    return spawn(*args)


def _runtime_variables(environment: Mapping[str, str]) -> dict[str, str]:
    """What a Python child needs to find the runtime, though the script has cleared or replaced it."""
    path = [entry for entry in environment.get("PYTHONPATH", "").split(os.pathsep) if entry not in ("", settings.BOOT)]
    return {settings.VARIABLE: settings.current().encode(), "PYTHONPATH": os.pathsep.join([settings.BOOT, *path])}
