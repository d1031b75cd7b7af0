"""The commands: they read flags, call the library, and hand the result to a reporter."""

import os
import sys
from contextlib import suppress


def main() -> None:
    with suppress(OSError):
        _put_users_code_last()
    from ddpfix.cli.entry import run

    run()


def _put_users_code_last() -> None:
    """Under `PYTHONPATH=.`, a project's own `codemods` or `click.py` would be imported in place of ours."""
    project = os.path.join(os.getcwd(), "")
    home = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
    named = {os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", home).split(os.pathsep)} - {home}
    sys.path.sort(key=lambda entry: entry in named and os.path.join(entry, "").startswith(project))
