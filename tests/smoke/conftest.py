"""Rehearsals go through the real command line, in a project of their own."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).with_name("scripts")
PYTHON = os.environ.get("DDPFIX_TEST_PYTHON", sys.executable)
"""Set the variable to try the runtime in another Python, with another torch."""


@dataclass
class Run:
    status: int
    stdout: str
    stderr: str

    @property
    def launches(self) -> list[dict]:
        return json.loads(self.stdout)["launches"]

    @property
    def only(self) -> dict:
        (launch,) = self.launches
        return launch

    @property
    def results(self) -> list[str]:
        return [launch["result"] for launch in self.launches]

    def log(self, name: str) -> str:
        return Path(re.search(r"^logs: (.*)$", self.stderr, re.MULTILINE)[1], f"{name}.log").read_text()


class Workspace:
    """A user's project, with a temporary folder beside it that ddpfix is told to use."""

    python = PYTHON

    def __init__(self, folder: Path) -> None:
        self.root, self.temporary = folder / "project", folder / "tmp"
        self.root.mkdir()
        self.temporary.mkdir()
        (self.root / "pyproject.toml").touch()

    def write(self, name: str, source: str) -> None:
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(textwrap.dedent(source).lstrip("\n"))

    def copy(self, *scripts: str) -> None:
        for script in scripts:
            shutil.copy(SCRIPTS / script, self.root)

    def line_of(self, name: str, words: str) -> int:
        (line,) = [number for number, text in enumerate((self.root / name).read_text().split("\n"), 1) if words in text]
        return line

    def start(self, *words: str, env: dict[str, str] | None = None, **options) -> subprocess.Popen:
        inherited = {name: value for name, value in os.environ.items() if name not in ("COLUMNS", "FORCE_COLOR")}
        return subprocess.Popen(
            [sys.executable, "-m", "ddpfix", "smoke", "--python", PYTHON, *words],
            cwd=self.root,
            env=inherited | {"TMPDIR": str(self.temporary), "PYTHONUTF8": "1"} | (env or {}),
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"} | options,
        )

    def show(self, *words: str, **options) -> Run:
        process = self.start(*words, **options)
        stdout, stderr = process.communicate()
        assert "Traceback" not in stderr
        assert "ddpfix itself failed" not in stderr
        return Run(process.returncode, stdout, stderr)

    def run(self, *words: str, **options) -> Run:
        return self.show("--format", "json", *words, **options)


@pytest.fixture
def workspace() -> Iterator[Workspace]:
    # Not under pytest's own folder, whose path is so long that ddpfix would put its scratch space elsewhere.
    with tempfile.TemporaryDirectory() as folder:
        yield Workspace(Path(folder).resolve())
