"""Time `ddpfix check` on folders, in turn with a loop that only parses their files, and with ruff.

    python benchmarks/check.py FOLDER... [--runs 5]

Each command is a new process, so start-up counts. The three take turns, so that a busy machine slows them alike.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

PARSE_LOOP = """
import ast, pathlib, warnings
warnings.simplefilter("ignore")
for path in pathlib.Path().rglob("*.py"):
    try:
        ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):
        pass
"""
TOOLS = Path(sys.executable).parent
COMMANDS = {
    "ddpfix check": [str(TOOLS / "ddpfix"), "check", "."],
    "parse loop": [sys.executable, "-I", "-c", PARSE_LOOP],
    "ruff check": [str(TOOLS / "ruff"), "check", "--no-cache", "--isolated", "."],
}


class Measurement(NamedTuple):
    seconds: float
    mebibytes: float
    """The peak of the largest process."""


def measure(command: list[str], folder: Path) -> Measurement:
    started = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode not in (0, 1, 2):
        sys.exit(f"{command[0]} ended with status {process.returncode} in {folder}")
    return Measurement(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def describe(folder: Path) -> str:
    """What there is to check and what ddpfix finds. This run also warms the disk's cache."""
    done = subprocess.run([*COMMANDS["ddpfix check"], "--format", "json"], cwd=folder, capture_output=True, text=True)
    if not done.stdout:
        sys.exit(f"ddpfix failed in {folder}: {done.stderr}")
    report, files = json.loads(done.stdout), [path for path in folder.rglob("*.py") if path.is_file()]
    lines = sum(path.read_bytes().count(b"\n") for path in files)
    return f"{len(files):,} files, {lines:,} lines, {len(report['findings'])} findings, {len(report['errors'])} errors"


def benchmark(folder: Path, runs: int) -> None:
    print(f"{folder}: {describe(folder)}")
    rounds = [{name: measure(command, folder) for name, command in COMMANDS.items()} for _ in range(runs)]
    seconds = {name: [measured[name].seconds for measured in rounds] for name in COMMANDS}
    baseline = statistics.median(seconds["parse loop"])
    for name, times in seconds.items():
        median, peak = statistics.median(times), max(measured[name].mebibytes for measured in rounds)
        spread = f"({min(times):.2f} to {max(times):.2f})"
        print(f"  {name:<13}{median:7.2f} s {spread:<18}{median / baseline:5.2f} of the parse loop{peak:7.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=5, help="how many times to run each command; the median counts")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    for folder in options.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
    for command in COMMANDS.values():
        if not Path(command[0]).exists():
            parser.error(f"{command[0]} is missing: install ddpfix with its dev extra")
    for folder in options.folders:
        benchmark(folder, options.runs)


if __name__ == "__main__":
    main()
