from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress
from textwrap import dedent, indent

import pytest

TAMPERING = """\
from dataclasses import replace
from codemods.edits import *
from ddpfix.findings import *
from ddpfix.fixing import check_result

def tampered(project, rules, progress=None, analyse=check_result.analyse, **options):
    analysis = analyse(project, rules, progress, **options)
{body}
    return analysis

check_result.analyse = tampered
from ddpfix.cli import main
main()
"""


@pytest.fixture
def tamper(workspace):
    """Run some code after each analysis, to bring about what a sound analysis never does."""

    def install(body: str) -> None:
        workspace.command = (sys.executable, "-c", TAMPERING.format(body=indent(dedent(body), "    ")))

    return install


@pytest.fixture
def in_terminal(workspace):
    """Run ddpfix with a pseudo-terminal for both outputs, and return all that it wrote."""

    def run(*words: str, **env: str) -> str:
        reader, terminal = os.openpty()
        streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
        with subprocess.Popen(
            [*workspace.command, *words], cwd=workspace.root, env=workspace.environment(**env), **streams
        ):
            os.close(terminal)
            written = b""
            with suppress(OSError):  # how Linux says that the other end is closed
                while chunk := os.read(reader, 65536):
                    written += chunk
        os.close(reader)
        return written.decode().replace("\r\n", "\n")

    return run
