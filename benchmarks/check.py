"""Time `ddpfix check` on folders, in turn with a loop that only parses their files, and with ruff.

    python benchmarks/check.py FOLDER... [--runs 5]
    python benchmarks/check.py FOLDER --cache SCRIPT

The first form runs ddpfix with no cache. The second measures a second check, a check after an edit to SCRIPT, and a
check of SCRIPT alone with no cache. It edits a copy of FOLDER, and the cache is a temporary one.

Each command is a new process, so start-up counts. They take turns, so that a busy machine slows them alike. Memory is
the peak of all of a command's processes together, sampled in a further run, since sampling takes time.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

import codemods
import ddpfix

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
SAMPLING_INTERVAL = 0.01  # seconds


class Command(NamedTuple):
    words: list[str]
    cache: Path | None = None
    """Where ddpfix keeps its cache, if it is to have one."""
    edited: Path | None = None
    """A script that gains a statement before each run."""


DDPFIX = [str(TOOLS / "ddpfix"), "check"]
BASELINES = {
    "parse loop": Command([sys.executable, "-I", "-c", PARSE_LOOP]),
    "ruff check": Command([str(TOOLS / "ruff"), "check", "--no-cache", "--isolated", "."]),
}


def start(command: Command, folder: Path, stdout: int = subprocess.DEVNULL) -> subprocess.Popen[bytes]:
    if command.edited:
        with command.edited.open("ab") as script:
            script.write(b"\nedited = True\n")
    environment = os.environ | {"DDPFIX_NO_CACHE": "1"}
    if command.cache:
        del environment["DDPFIX_NO_CACHE"]
        environment["XDG_CACHE_HOME"] = str(command.cache)
    stderr = None if stdout == subprocess.PIPE else subprocess.DEVNULL
    return subprocess.Popen(command.words, cwd=folder, env=environment, stdout=stdout, stderr=stderr)


def finish(process: subprocess.Popen[bytes], command: Command, folder: Path) -> None:
    if process.wait() not in (0, 1, 2):
        sys.exit(f"{command.words[0]} ended with status {process.returncode} in {folder}")


def seconds(command: Command, folder: Path) -> float:
    started = time.perf_counter()
    finish(start(command, folder), command, folder)
    return time.perf_counter() - started


def memory_in_use(root: psutil.Process) -> int:
    """The proportional set size, which counts once the pages that forked workers share. Only Linux has it."""
    total = 0
    for process in (root, *root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss
    return total


def peak_mebibytes(command: Command, folder: Path) -> float:
    process, peak = start(command, folder), 0
    root = psutil.Process(process.pid)
    while process.poll() is None:
        peak = max(peak, memory_in_use(root))
        time.sleep(SAMPLING_INTERVAL)
    finish(process, command, folder)
    return peak / 2**20


def describe(folder: Path, cache: Path | None = None) -> str:
    """What there is to check and what ddpfix finds. This run also warms the disk's cache, and ddpfix's if given."""
    output, _ = start(Command([*DDPFIX, ".", "--format", "json"], cache), folder, subprocess.PIPE).communicate()
    if not output:
        sys.exit(f"ddpfix failed in {folder}")
    report, files = json.loads(output), [path for path in folder.rglob("*.py") if path.is_file()]
    lines = sum(path.read_bytes().count(b"\n") for path in files)
    return f"{len(files):,} files, {lines:,} lines, {len(report['findings'])} findings, {len(report['errors'])} errors"


def benchmark(commands: dict[str, Command], folder: Path, runs: int) -> None:
    commands = commands | BASELINES
    rounds = [{name: seconds(command, folder) for name, command in commands.items()} for _ in range(runs)]
    times = {name: [measured[name] for measured in rounds] for name in commands}
    loop, ruff = (statistics.median(times[name]) for name in BASELINES)
    for name, command in commands.items():
        median, spread = statistics.median(times[name]), f"({min(times[name]):.2f} to {max(times[name]):.2f})"
        ratios = f"{median / loop:5.2f} of the parse loop{median / ruff:7.2f} of ruff"
        print(f"  {name:<21}{median:7.2f} s {spread:<18}{ratios}{peak_mebibytes(command, folder):7.0f} MiB")


def benchmark_cache(folder: Path, script: Path, runs: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        copy, cache = shutil.copytree(folder, Path(scratch, "tree"), symlinks=True), Path(scratch, "cache")
        print(f"{folder}: {describe(copy, cache)}", flush=True)
        if not cache.exists():
            print("  ddpfix wrote no cache under XDG_CACHE_HOME")
        commands = {
            "second check": Command([*DDPFIX, "."], cache),
            "after an edit": Command([*DDPFIX, "."], cache, edited=copy / script),
            "one script, no cache": Command([*DDPFIX, str(script)]),
        }
        benchmark(commands, copy, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=5, help="how many times to run each command; the median counts")
    parser.add_argument("--cache", metavar="SCRIPT", type=Path, help="measure the cache; SCRIPT is relative to FOLDER")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    scripts = {}
    for folder in options.folders:
        if not folder.is_dir():
            parser.error(f"{folder} is not a folder")
        if options.cache:
            # Resolved, so that neither a link nor an absolute path takes the edit out of the copy.
            script = (folder / options.cache).resolve()
            if not script.is_file() or not script.is_relative_to(folder.resolve()):
                parser.error(f"{options.cache} is not a file in {folder}")
            scripts[folder] = script.relative_to(folder.resolve())
    for tool in ("ddpfix", "ruff"):
        if not (TOOLS / tool).exists():
            parser.error(f"{TOOLS / tool} is missing: install ddpfix with its dev extra")
    for package in (ddpfix, codemods):  # as pip does when it installs them
        compileall.compile_dir(package.__path__[0], quiet=1)
    for folder in options.folders:
        if options.cache:
            benchmark_cache(folder, scripts[folder], options.runs)
        else:
            print(f"{folder}: {describe(folder)}", flush=True)
            benchmark({"ddpfix check": Command([*DDPFIX, "."])}, folder, options.runs)


if __name__ == "__main__":
    main()
