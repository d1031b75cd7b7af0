"""`ddpfix apply`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from ddpfix.cli.interrupt import reporting_changes_if_stopped
from ddpfix.cli.output import Finished, tell, writing_to
from ddpfix.cli.request import Request, request_options
from ddpfix.cli.review import Review
from ddpfix.fixing import CheckResult, Repair
from ddpfix.fixing.saving import save
from ddpfix.report import summary
from ddpfix.report.console import make_console
from ddpfix.report.escape import escape_code
from ddpfix.report.fixes import views_of
from ddpfix.report.patch import as_patch, base_of
from ddpfix.report.progress import ProgressBar
from ddpfix.report.results import LocatedFinding, Results
from ddpfix.report.terminal import show_block, show_findings, show_sentence


@click.command(short_help="Make the safe fixes, and show them as diffs.")
@click.option("--dry-run", is_flag=True, help="Show the same diffs; write nothing.")
@click.option("--unsafe", is_flag=True, help="Also make the fixes that change code that runs today.")
@click.option("-i", "--interactive", is_flag=True, help="Ask about each fix.")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "diff"]),
    default="text",
    help="With --dry-run, diff prints a plain patch.",
)
@request_options
def apply(dry_run: bool, unsafe: bool, interactive: bool, output_format: str, **options: Any) -> None:
    """Make the safe fixes, show them as diffs, and list what is left. Each fix is verified before it is written.

    PATH is the working directory by default. It limits what is edited: the analysis still sees the project around it.
    """
    if output_format == "diff" and not dry_run:
        raise click.UsageError("--format diff goes with --dry-run.")
    request = Request(**options)
    console = make_console(stderr=output_format == "diff")
    repairs = _repair(request.check(), console if interactive else None, unsafe=unsafe)
    with reporting_changes_if_stopped() as written:
        write_errors: dict[Path, str] = {}
        for repair in repairs:
            write_errors |= save(repair, written, dry_run=dry_run)
        results = _results_of(repairs, dry_run=dry_run)
        results.errors |= write_errors
        request.print_errors(results)

        outcome = summary.Outcome(
            command="ddpfix apply" + " --unsafe" * unsafe + " -i" * interactive + request.as_arguments,
            fixed=sum(len(repair.fixed()) for repair in repairs),
            files=sum(len(group) for repair in repairs for group in repair.replacements()),
            unwritable=len(write_errors),
            dry_run=dry_run,
        )
        with writing_to(sys.stdout):
            if output_format == "diff":
                _print_patch(repairs)
            else:
                _show(console, [] if interactive else repairs, results, "would fix" if dry_run else "fixed")
            show_sentence(console, summary.of_apply(results, request.as_arguments, outcome))
    raise Finished(results.status)


def _results_of(repairs: list[Repair], *, dry_run: bool) -> Results:
    results = Results()
    for repair in repairs:
        results.add(repair.before if dry_run else repair.after, repair.left(written=not dry_run))
        for finding, reason in repair.failures():
            where = LocatedFinding(finding, repair.before.project).start
            tell("warning", f"{where}: dropped a fix that failed its checks, which is ddpfix's fault: {reason}")
    return results


def _repair(check_results: list[CheckResult], asking_on: Console | None, *, unsafe: bool) -> list[Repair]:
    if asking_on is not None:
        review = Review(asking_on)
        return [review.repair(check_result, unsafe=unsafe) for check_result in check_results]
    repairs = [Repair.start(check_result) for check_result in check_results]
    with ProgressBar("Verifying") as progress:
        for repair in repairs:
            repair.make_all(unsafe=unsafe, progress=progress)
    return repairs


def _print_patch(repairs: list[Repair]) -> None:
    files = [file for repair in repairs for group in repair.replacements() for file in group]
    base = base_of(files, [repair.before.project.root for repair in repairs])
    if base != Path.cwd():
        tell("note", f"the patch reaches outside the working directory, so apply it in {base}")
    patch = as_patch(files, base)
    if sys.stdout.isatty():  # then a person reads it, and an escape in the source must not act
        for line in patch.decode(errors="backslashreplace").removesuffix("\n").split("\n") if patch else ():
            print(escape_code(line.removesuffix("\r")))
    else:
        sys.stdout.buffer.write(patch)
    sys.stdout.flush()


def _show(console: Console, repairs: list[Repair], results: Results, label: str) -> None:
    for repair in repairs:
        for view in views_of(repair, label):
            show_block(console, view)
    show_findings(console, results)
