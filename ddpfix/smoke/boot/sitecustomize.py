"""Install the runtime in every Python process of a launch. Python imports this at start, from PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def load_runtime() -> None:
    """Import `../runtime` by its path, as the user's environment need not have ddpfix."""
    source = os.path.join(os.path.dirname(HERE), "runtime", "__init__.py")
    spec = importlib.util.spec_from_file_location("_ddpfix_runtime", source)
    assert spec and spec.loader
    runtime = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(runtime)
    importlib.import_module("_ddpfix_runtime.install").install()


def run_shadowed_sitecustomize() -> None:
    elsewhere = [entry for entry in sys.path if os.path.abspath(entry) != HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", elsewhere)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "DDPFIX_SMOKE" in os.environ:
    try:
        load_runtime()
    except Exception as error:
        # Python would carry on, with the user's files unprotected.
        print("ddpfix smoke cannot protect files in", sys.executable, "-", repr(error), file=sys.stderr, flush=True)
        os._exit(2)
run_shadowed_sitecustomize()
