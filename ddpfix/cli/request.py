"""What `check` and `apply` have in common: the paths, the choice of rules, and the analysis."""

from __future__ import annotations

import gc
import os
import shlex
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click

from ddpfix import baseline
from ddpfix.cli.output import tell
from ddpfix.cli.warnings import warnings_of
from ddpfix.findings import LAUNCHES
from ddpfix.fixing import CheckResult
from ddpfix.project import Config, InputError, Project
from ddpfix.project.config import require_known
from ddpfix.project.patterns import Exclude
from ddpfix.report.progress import ProgressBar
from ddpfix.report.results import Results
from ddpfix.rules import NAMES

Command = TypeVar("Command", bound=Callable[..., Any])


def request_options(command: Command) -> Command:
    """The parameters that make up a `Request`."""
    rules, launches = _list_of("rule", NAMES), _list_of("launch", LAUNCHES)
    for decorate in (
        click.option("--verbose", is_flag=True, help="List the calls that were skipped, and the budgets that ran out."),
        click.option("--no-cache", is_flag=True, envvar="DDPFIX_NO_CACHE", help="Neither read nor write the cache."),
        click.option("--no-baseline", is_flag=True, help="Also the findings that the baseline holds."),
        click.option(
            "--exclude",
            metavar="PATTERN",
            multiple=True,
            callback=_patterns,
            help="Also leave out the files that match.",
        ),
        click.option("--launch", help="Only faults that show in these: single, dp, ddp.", **launches),
        click.option("--ignore", help="Leave these rules out.", **rules),
        click.option("--select", help="Use only these rules.", **rules),
        click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False)),
    ):
        command = decorate(command)
    return command


def _list_of(kind: str, known: Collection[str]) -> dict[str, Any]:
    """The settings of an option that takes names with commas between, and can be repeated."""

    def parse(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(name for value in values for name in value.replace(",", " ").split())
        if values and not names:
            raise InputError(f"--{option.name} needs the name of a {kind}")
        require_known(kind, names, known, f" in --{option.name}")
        return names

    return {"metavar": f"{kind.upper()},...", "multiple": True, "callback": parse}


def _patterns(context: click.Context, option: click.Parameter, patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            Exclude(Path(), [pattern])
        except InputError:
            raise InputError(f"{pattern!r} in --exclude is not a valid pattern") from None
    return patterns


def load_projects(names: Sequence[str], exclude: Sequence[str] = ()) -> list[Project]:
    gc.disable()  # the trees live to the end, so searching them for garbage is time lost
    try:
        os.getcwd()
    except FileNotFoundError:
        raise InputError("the working directory no longer exists") from None
    projects = Project.load(names, NAMES, exclude)
    for project in projects:
        if project.config.unwrap:
            from ddpfix.project.helper import require_helper

            require_helper(project, project.config.unwrap)
    return projects


@dataclass(frozen=True)
class Request:
    paths: tuple[str, ...]
    select: tuple[str, ...]
    ignore: tuple[str, ...]
    launch: tuple[str, ...]
    exclude: tuple[str, ...]
    no_baseline: bool
    no_cache: bool
    verbose: bool

    def check(self) -> list[CheckResult]:
        names = self.paths or (".",)
        projects = load_projects(names, self.exclude)
        with ProgressBar("Analysing") as progress:
            check_results = [self._check(project, progress) for project in projects]
        for warning in warnings_of(names, check_results, "--exclude or " * bool(self.exclude) + "tool.ddpfix.exclude"):
            tell("warning", warning)
        return check_results

    def print_errors(self, results: Results) -> None:
        for limit in results.limits if self.verbose else ():
            tell("limit", limit)
        for path, cause in results.named_errors:
            tell("error", f"{path}: {cause}")

    @property
    def as_arguments(self) -> str:
        """For the command that the summary suggests: each word after a space."""
        options = {"--select": self.select, "--ignore": self.ignore, "--launch": self.launch}
        words = [word for flag, names in options.items() if names for word in (flag, ",".join(names))]
        words += [f"--exclude={pattern}" for pattern in self.exclude] + ["--no-baseline"] * self.no_baseline
        paths = [f"./{path}" if path.startswith("-") else path for path in self.paths]
        paths = paths if len(paths) <= 3 else ["PATH..."]
        return "".join(f" {shlex.quote(word)}" for word in (*words, *paths))

    def _check(self, project: Project, progress: ProgressBar) -> CheckResult:
        recorded = baseline.Baseline() if self.no_baseline else baseline.read(project.root)
        check_result = CheckResult.run(project, self._rules(project.config), progress, uses_cache=not self.no_cache)
        checked = {entry: count for entry, count in recorded.items() if self._has_checked(check_result, entry)}
        return replace(check_result, launches=self.launch or check_result.launches, baseline=baseline.Baseline(checked))

    def _has_checked(self, check_result: CheckResult, entry: baseline.Entry) -> bool:
        path = check_result.project.root / entry.path
        is_asked_for = any(path.is_relative_to(os.path.abspath(name)) for name in self.paths or ".")
        is_deleted = is_asked_for and not os.path.lexists(path)
        return entry.rule in check_result.rules and (check_result.has_checked(path) or is_deleted)

    def _rules(self, config: Config) -> list[str]:
        """`--select` replaces the configuration's whole choice; `--ignore` adds to it."""
        configured = set(NAMES if config.select is None else config.select) - set(config.ignore)
        return [name for name in NAMES if name in (self.select or configured) and name not in self.ignore]
