"""Fixtures for the tests that go through the real command line, or run programs on real PyTorch."""

from __future__ import annotations

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from rules.harness.launcher import Launcher

TERMINAL_SETTINGS = ("COLUMNS", "FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE", "PYTHONIOENCODING")


@dataclass
class Workspace:
    """A user's project, and ddpfix run inside it."""

    root: Path
    command = (sys.executable, "-m", "ddpfix")

    def write(self, files: dict[str, str | bytes]) -> None:
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def read(self, name: str) -> str:
        return (self.root / name).read_bytes().decode()

    def snapshot(self) -> dict[str, bytes]:
        return {str(path.relative_to(self.root)): path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def environment(self, **extra: str) -> dict[str, str]:
        inherited = {key: value for key, value in os.environ.items() if key not in TERMINAL_SETTINGS}
        inherited.pop("PYTHONDONTWRITEBYTECODE", None)  # or each run would compile ddpfix again
        return inherited | {"PYTHONUTF8": "1", "TERM": "xterm", "DDPFIX_NO_CACHE": "1"} | extra

    def run(self, *words: str, env: dict | None = None, expect_bug=False, **options) -> subprocess.CompletedProcess:
        defaults = {"cwd": self.root, "input": "", "encoding": "utf-8", "stdout": subprocess.PIPE, "timeout": 120}
        done = subprocess.run(
            [*self.command, *words], env=self.environment(**env or {}), stderr=subprocess.PIPE, **defaults | options
        )
        assert "Traceback" not in str(done.stderr)
        assert expect_bug or "ddpfix itself failed" not in str(done.stderr)
        return done

    def report(self, *words: str, **options) -> dict:
        return json.loads(self.run("check", "--format", "json", *words, **options).stdout)

    def found(self, *words: str, **options) -> list[tuple[str, str]]:
        """The path and the rule of each finding."""
        return [(finding["path"], finding["rule"]) for finding in self.report(*words, **options)["findings"]]

    def git(self, *words: str, **options) -> subprocess.CompletedProcess:
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        env = {key: value for key, value in os.environ.items() if not key.startswith("GIT_")}
        return subprocess.run(
            ["git", *identity, *words], cwd=self.root, env=env, check=True, capture_output=True, **options
        )


@pytest.fixture
def workspace(tmp_path: Path) -> Workspace:
    root = tmp_path / "project"
    root.mkdir()
    (root / "pyproject.toml").touch()
    return Workspace(root)


@pytest.fixture(scope="session")
def launcher() -> Iterator[Launcher]:
    launcher = Launcher()
    yield launcher
    launcher.close()
