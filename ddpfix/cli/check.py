"""`ddpfix check`."""

from __future__ import annotations

import sys
from typing import Any

import click

from ddpfix.cli.output import Finished, writing_to
from ddpfix.cli.request import Request, request_options
from ddpfix.report import summary
from ddpfix.report.github import as_github
from ddpfix.report.json_report import as_json
from ddpfix.report.results import Results
from ddpfix.report.sarif import as_sarif

_FOR_PROGRAMS = {"json": as_json, "sarif": as_sarif, "github": as_github}


@click.command(short_help="Report what breaks; write nothing.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", *_FOR_PROGRAMS]),
    default="text",
    help="Text for a person (the default), or a format for CI.",
)
@request_options
def check(output_format: str, **options: Any) -> None:
    """Report what breaks between one GPU and several. Nothing is written, imported or run.

    PATH is the working directory by default. It limits what is reported: the analysis still sees the project around it.
    """
    request, results = Request(**options), Results()
    for survey in request.surveys():
        results.add(survey, survey.findings)
    request.print_errors(results)
    with writing_to(sys.stdout):
        if output_format in _FOR_PROGRAMS:
            sys.stdout.write(_FOR_PROGRAMS[output_format](results))
        else:
            _show(results, request)
    raise Finished(results.status)


def _show(results: Results, request: Request) -> None:
    from ddpfix.report.console import make_console
    from ddpfix.report.terminal import show_findings, show_sentence

    console = make_console()
    show_findings(console, results)
    show_sentence(console, summary.of_check(results, request.as_arguments))
