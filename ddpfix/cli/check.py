"""`ddpfix check`."""

from __future__ import annotations

import sys
from typing import Any

import click

from ddpfix import baseline
from ddpfix.cli.output import Finished, tell, writing_to
from ddpfix.cli.request import Request, request_options
from ddpfix.fixing import CheckResult
from ddpfix.report import summary
from ddpfix.report.concise import as_concise, as_statistics
from ddpfix.report.github import as_github
from ddpfix.report.json_report import as_json
from ddpfix.report.results import Results, relative
from ddpfix.report.sarif import as_sarif
from ddpfix.report.wording import count

_FOR_PROGRAMS = {"json": as_json, "sarif": as_sarif, "github": as_github}


@click.command(short_help="Report what breaks; write nothing.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "concise", *_FOR_PROGRAMS]),
    default="text",
    help="Text for a person (the default), a line for each finding, or a format for CI.",
)
@click.option("--statistics", is_flag=True, help="Show a count for each rule instead.")
@click.option("--exit-zero", is_flag=True, help="Exit with 0 even with findings.")
@click.option("--write-baseline", is_flag=True, help="Record today's findings, so that only new ones are reported.")
@request_options
def check(output_format: str, statistics: bool, exit_zero: bool, write_baseline: bool, **options: Any) -> None:
    """Report what breaks between one GPU and several. Your code is not changed, imported or run.

    PATH is the working directory by default. It limits what is reported: the analysis still sees the project around it.
    """
    request, results = Request(**options), Results()
    if (statistics or write_baseline) and output_format in _FOR_PROGRAMS:
        flag = "--statistics" if statistics else "--write-baseline"
        raise click.UsageError(f"{flag} does not go with --format {output_format}.")
    if write_baseline and (statistics or request.no_baseline):
        flag = "--statistics" if statistics else "--no-baseline"
        raise click.UsageError(f"--write-baseline does not go with {flag}.")
    check_results = request.check()
    for check_result in check_results:
        results.add(check_result, check_result.findings)
    request.print_errors(results)
    with writing_to(sys.stdout):
        if write_baseline:
            for check_result in check_results:
                _write_baseline(check_result)
        elif output_format in _FOR_PROGRAMS:
            sys.stdout.write(_FOR_PROGRAMS[output_format](results))
        elif statistics or output_format == "concise":
            sys.stdout.write(as_statistics(results) if statistics else as_concise(results))
            sys.stdout.flush()
            tell("", summary.of_check(results, request.as_arguments))  # so that every line of the output is a record
        else:
            _show(summary.of_check(results, request.as_arguments), results)
    raise Finished(0 if results.status == 1 and (exit_zero or write_baseline) else results.status)


def _write_baseline(check_result: CheckResult) -> None:
    """The entries for files and rules that were not checked stay."""
    project = check_result.project
    kept = baseline.read(project.root) - check_result.baseline
    fresh = baseline.Baseline(
        baseline.entry_of(project, finding) for finding in (*check_result.baselined, *check_result.findings)
    )
    baseline.write(project.root, kept + fresh)
    others = f", and kept {kept.total():,} for other files or rules" if kept else ""
    _show(f"Recorded {count(fresh.total(), 'finding')} in {relative(project.root / baseline.FILE_NAME)}{others}.")


def _show(sentence: str, results: Results | None = None) -> None:
    from ddpfix.report.console import make_console
    from ddpfix.report.terminal import show_findings, show_sentence

    console = make_console()
    if results:
        show_findings(console, results)
    show_sentence(console, sentence)
