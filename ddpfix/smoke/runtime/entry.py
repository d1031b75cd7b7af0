"""Run the user's script as `python SCRIPT` or `python -m MODULE` would, and see how it ends."""

from __future__ import annotations

import builtins
import os
import runpy
import sys
from importlib.machinery import SourceFileLoader
from types import ModuleType

from . import coverage, disk, failures, launcher, processes, settings


def run_script() -> None:
    launch = settings.current()
    rank = int(os.environ.get("RANK", 0))
    if "RANK" in os.environ:
        _send_output_to(launch.log_file(rank))
        launcher.assign_to_node(rank)
        processes.register_rank(rank)
    else:
        processes.register(rank)
    try:
        _run_as_main(launch)
    except SystemExit as stop:
        failures.record(stop)
        raise
    except BaseException as error:
        failures.record(error)
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)


def _send_output_to(path: str) -> None:
    log = disk.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def _run_as_main(launch: settings.Settings) -> None:
    main = sys.modules["__main__"] = ModuleType("__main__")
    namespace = main.__dict__
    namespace.update(__builtins__=builtins, __annotations__={})
    sys.argv[:] = [launch.script, *launch.arguments]
    if launch.is_module:
        sys.path[0] = os.getcwd()
        runpy._run_module_as_main(launch.script)  # type: ignore[attr-defined]  # What `python -m` calls.
        return
    path = launch.own_code
    sys.path[0] = os.path.dirname(os.path.realpath(path))
    loader = SourceFileLoader("__main__", path)
    namespace.update(__file__=path, __loader__=loader, __cached__=None)
    exec(coverage.compile_with_probes(loader.get_data(path), path), namespace)
