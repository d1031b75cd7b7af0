"""What `check` and `apply` have in common: the paths, the choice of rules, and the analysis."""

from __future__ import annotations

import gc
import os
import shlex
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import click

from ddpfix.cli.output import tell
from ddpfix.fixing import Survey
from ddpfix.project import Config, InputError, Project
from ddpfix.project.config import require_known
from ddpfix.report.progress import ProgressBar
from ddpfix.report.results import Results
from ddpfix.rules import NAMES

Command = TypeVar("Command", bound=Callable[..., Any])


def request_options(command: Command) -> Command:
    """The parameters that make up a `Request`."""
    rules: dict[str, Any] = {"metavar": "RULE,...", "multiple": True, "callback": _rule_names}
    for decorate in (
        click.option("--verbose", is_flag=True, help="Say where the analysis ran out of a budget."),
        click.option("--ignore", help="Leave these rules out.", **rules),
        click.option("--select", help="Use only these rules.", **rules),
        click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(readable=False)),
    ):
        command = decorate(command)
    return command


def _rule_names(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[str, ...]:
    names = tuple(name for value in values for name in value.replace(",", " ").split())
    if values and not names:
        raise InputError(f"--{option.name} needs the name of a rule")
    require_known("rule", names, NAMES, f" in --{option.name}")
    return names


@dataclass(frozen=True)
class Request:
    paths: tuple[str, ...]
    select: tuple[str, ...]
    ignore: tuple[str, ...]
    verbose: bool

    def surveys(self) -> list[Survey]:
        gc.disable()  # the trees live to the end, so searching them for garbage is time lost
        projects = Project.load(self.paths or ["."], NAMES)
        for name in self.paths or ["."]:
            self._warn_if_empty(name, projects)
        with ProgressBar("Analysing") as progress:
            return [Survey.take(project, self._rules(project.config), progress) for project in projects]

    def tell_of_trouble(self, results: Results) -> None:
        for limit in results.limits if self.verbose else ():
            tell("limit", limit)
        for path, cause in results.named_errors:
            tell("error", f"{path}: {cause}")

    @property
    def as_arguments(self) -> str:
        """For the command that the summary suggests: each word after a space."""
        options = {"--select": self.select, "--ignore": self.ignore}
        words = [word for flag, names in options.items() if names for word in (flag, ",".join(names))]
        paths = self.paths if len(self.paths) <= 3 else ["PATH..."]
        return "".join(f" {shlex.quote(word)}" for word in (*words, *paths))

    def _rules(self, config: Config) -> list[str]:
        """`--select` replaces the configuration's whole choice; `--ignore` adds to it."""
        configured = set(NAMES if config.select is None else config.select) - set(config.ignore)
        return [name for name in NAMES if name in (self.select or configured) and name not in self.ignore]

    def _warn_if_empty(self, name: str, projects: list[Project]) -> None:
        if not os.path.isdir(name):
            return
        folder = Path(os.path.abspath(name))
        for project in projects:
            if folder.is_relative_to(project.root) and not any(
                path.is_relative_to(folder) or path.is_relative_to(folder.resolve()) for path in project.files
            ):
                tell("warning", f"no Python files or notebooks in {name}")
                return
