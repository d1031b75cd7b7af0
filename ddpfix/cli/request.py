"""What `check` and `apply` have in common: the paths, the choice of rules, and the analysis."""

from __future__ import annotations

import gc
import os
import shlex
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import click

from ddpfix.cli.output import tell
from ddpfix.findings import LAUNCHES
from ddpfix.fixing import Survey
from ddpfix.project import Config, InputError, Project
from ddpfix.project.config import require_known, unknown_name
from ddpfix.report.progress import ProgressBar
from ddpfix.report.results import Location, Results, relative
from ddpfix.rules import NAMES

Command = TypeVar("Command", bound=Callable[..., Any])


def request_options(command: Command) -> Command:
    """The parameters that make up a `Request`."""
    rules, launches = _list_of("rule", NAMES), _list_of("launch", LAUNCHES)
    for decorate in (
        click.option("--verbose", is_flag=True, help="Say where the analysis ran out of a budget."),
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


@dataclass(frozen=True)
class Request:
    paths: tuple[str, ...]
    select: tuple[str, ...]
    ignore: tuple[str, ...]
    launch: tuple[str, ...]
    verbose: bool

    def surveys(self) -> list[Survey]:
        gc.disable()  # the trees live to the end, so searching them for garbage is time lost
        try:
            os.getcwd()
        except FileNotFoundError:
            raise InputError("the working directory no longer exists") from None
        names = self.paths or (".",)
        projects = Project.load(names, NAMES)
        for project in projects:
            if project.config.unwrap:
                from ddpfix.project.helper import require_helper

                require_helper(project, project.config.unwrap)
        with ProgressBar("Analysing") as progress:
            surveys = [self._survey(project, progress) for project in projects]
        for warning in _warnings(names, surveys):
            tell("warning", warning)
        return surveys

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
        paths = [f"./{path}" if path.startswith("-") else path for path in self.paths]
        paths = paths if len(paths) <= 3 else ["PATH..."]
        return "".join(f" {shlex.quote(word)}" for word in (*words, *paths))

    def _survey(self, project: Project, progress: ProgressBar) -> Survey:
        survey = Survey.take(project, self._rules(project.config), progress)
        return replace(survey, launches=self.launch or survey.launches)

    def _rules(self, config: Config) -> list[str]:
        """`--select` replaces the configuration's whole choice; `--ignore` adds to it."""
        configured = set(NAMES if config.select is None else config.select) - set(config.ignore)
        return [name for name in NAMES if name in (self.select or configured) and name not in self.ignore]


def _warnings(names: Sequence[str], surveys: Sequence[Survey]) -> Iterator[str]:
    """Where a run does less than the user seems to expect. `names` are the paths as they were typed."""
    for name in names:
        yield from _nothing_to_check(name, [survey.project for survey in surveys])
    if not all(survey.rules for survey in surveys):
        yield "every rule is left out, so only the syntax is checked"
    for survey in surveys:
        yield from (f"{relative(path)}: {warning}" for path, warning in survey.project.warnings())
        yield from _misspelled_rules(survey)


def _nothing_to_check(name: str, projects: list[Project]) -> Iterator[str]:
    target = Path(os.path.abspath(name))
    spellings = target, target.resolve()
    files = list(spellings)
    if target.is_dir():
        prefixes = tuple(os.path.join(spelling, "") for spelling in spellings)
        files = [path for project in projects for path in project.chosen if str(path).startswith(prefixes)]
    if not files:
        yield f"no Python files or notebooks in {name}"
    elif all(any(path in project.excluded for project in projects) for path in files):
        yield f"{name} is left out by tool.ddpfix.exclude"


def _misspelled_rules(survey: Survey) -> Iterator[str]:
    """Only in the files that have findings, where a comment may have failed to silence one."""
    project = survey.project
    for path in dict.fromkeys(finding.path for finding in survey.findings):
        for line, rule in project.suppressions(path).named_rules():
            if rule not in NAMES:
                where = Location(relative(project.on_disk(path)), project.source(path).place(line))
                yield f"{where}: {unknown_name('rule', rule, NAMES, ' in a comment')}"
