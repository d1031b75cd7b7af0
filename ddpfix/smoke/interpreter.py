"""The user's Python: find it, and see that it can run the script."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ddpfix.project import InputError
from ddpfix.project.errors import cause_of
from ddpfix.smoke.plan import Plan

OLDEST_PYTHON = (3, 8)
OLDEST_TORCH = (1, 12)
_TIMEOUT_S = 60

# It imports neither torch, which takes seconds, nor the user's module, which would run unprotected.
_PROBE = """
import sys
sys.path = [entry for entry in sys.path if entry]
import json, os, site, sysconfig
facts = {"version": sys.version_info[:2]}
if sys.version_info >= (3, 8):
    from importlib.util import find_spec
    def home(name):
        spec = find_spec(name) if name else None
        return spec and (list(spec.submodule_search_locations or ()) or [spec.origin])[0]
    folders = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    facts.update(torch=home("torch"), libraries=folders + [site.getusersitepackages()])
    sys.path.insert(0, os.getcwd())
    facts.update(module=home(sys.argv[1]))
print("\\n" + json.dumps(facts))
"""


@dataclass(frozen=True)
class Interpreter:
    executable: str
    libraries: list[str]
    """The folders of the standard library and of installed packages."""
    own_code: str
    """The script, or the top package of the module."""


def find_interpreter(python: str, plan: Plan) -> Interpreter:
    found = shutil.which(python)
    if found is None:
        where = "is not an executable file" if os.sep in python else "is not on PATH"
        raise InputError(f"`{python}` {where}; name the Python of your training environment with --python")
    top_module = plan.script.partition(".")[0] if plan.is_module else ""
    if top_module == "torch":
        raise InputError("name the training script itself: `--launch ddp` starts torch's launcher for it")
    facts = _probe(found, top_module)
    if tuple(facts["version"]) < OLDEST_PYTHON:
        raise InputError(f"{found} is Python {_dotted(facts['version'])}; a rehearsal needs 3.8 or later")
    if not facts["torch"] or not os.path.isfile(os.path.join(facts["torch"], "__init__.py")):
        raise InputError(f"torch is not installed for {found}; name the Python that has it with --python")
    version = _torch_version(facts["torch"])
    if version and version < OLDEST_TORCH:
        raise InputError(f"{found} has torch {_dotted(version)}; a rehearsal needs {_dotted(OLDEST_TORCH)} or later")
    if plan.is_module and not facts["module"]:
        raise InputError(f"{found} finds no module named `{top_module or plan.script}`")
    libraries = {
        name for folder in (*facts["libraries"], facts["torch"]) for name in (folder, os.path.realpath(folder))
    }
    return Interpreter(os.path.abspath(found), sorted(libraries), os.path.abspath(facts["module"] or plan.script))


def _probe(python: str, top_module: str) -> dict[str, Any]:
    command = [python, "-B", "-c", _PROBE, top_module]
    try:
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_TIMEOUT_S)
    except OSError as error:
        raise InputError(f"cannot run {python}: {cause_of(error)}") from None
    except subprocess.TimeoutExpired:
        raise InputError(f"{python} did not start within {_TIMEOUT_S} seconds") from None
    if answer := re.search(rb'^\{.*"version".*\}$', done.stdout, re.MULTILINE):
        return dict(json.loads(answer[0]))
    said = done.stderr.decode(errors="replace").strip().splitlines()
    raise InputError(f"{python} does not work as a Python interpreter" + (f": {said[-1]}" if said else ""))


def _torch_version(folder: str) -> tuple[int, int] | None:
    try:
        source = Path(folder, "version.py").read_text(errors="replace")
    except OSError:
        return None
    match = re.search(r"""__version__ = ['"](\d+)\.(\d+)""", source)
    return (int(match[1]), int(match[2])) if match else None


def _dotted(version: Sequence[int]) -> str:
    return ".".join(map(str, version))
