"""`ddpfix smoke`."""

from __future__ import annotations

import math
import os
import signal
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import click
from click.core import ParameterSource

from ddpfix.cli.output import Finished, tell, writing_to
from ddpfix.findings import LAUNCHES, Finding, Launch
from ddpfix.project import InputError, Project
from ddpfix.smoke.plan import Plan

if TYPE_CHECKING:
    from ddpfix.report.rehearsal import LaunchTable
    from ddpfix.smoke.outcome import Outcome

Findings = list[tuple[Finding, Project]]


def _launches(context: click.Context, option: click.Parameter, values: tuple[str, ...]) -> tuple[Launch, ...]:
    names = [name for value in values for name in value.replace(",", " ").split()]
    for name in names or [""]:
        if name not in LAUNCHES:
            raise click.BadParameter(f"'{name}' is not one of {', '.join(LAUNCHES)}.")
    return cast("tuple[Launch, ...]", tuple(dict.fromkeys(names)))


def _seconds(context: click.Context, option: click.Parameter, value: float) -> float:
    if math.isnan(value) or value <= 0:
        raise click.BadParameter(f"{value:g} is not a positive number of seconds.")
    return value


@click.command(
    short_help="Run a training script in each launch, on the CPU.",
    context_settings={"allow_interspersed_args": False, "show_default": True},
)
@click.option(
    "--launch",
    "launches",
    metavar="LAUNCH,...",
    multiple=True,
    default=[",".join(LAUNCHES)],
    callback=_launches,
    help="The launches to run, in this order. Without it, those that the script is not written for are skipped.",
)
@click.option("--ranks", type=click.IntRange(min=2), default=2, metavar="N", help="The GPUs of dp and ddp.")
@click.option("--nodes", type=click.IntRange(min=1), default=1, metavar="N", help="Of ddp, each with --ranks GPUs.")
@click.option(
    "--batches", type=click.IntRange(min=1), default=3, metavar="N", help="The length of a DataLoader's pass."
)
@click.option("--timeout", type=float, default=300, callback=_seconds, metavar="SECONDS", help="For each launch.")
@click.option("--python", default="python", metavar="PATH", help="The Python of the script's environment.")
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text", help="JSON is for CI.")
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as in python -m.")
@click.argument("script")
@click.argument("arguments", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
def smoke(python: str, output_format: str, **options: Any) -> None:
    """Run a training script in each launch, on the CPU, while it believes that it has GPUs.

    This runs your code. What it writes with Python or torch is kept apart from your files, and thrown away.
    Everything after SCRIPT is the script's own.

    Exits with 0 if every launch is ok or skipped, with 1 after a crash, a hang, drift or a fault, and else with 2.
    """
    if os.name != "posix":
        raise InputError("`ddpfix smoke` needs Linux or macOS; on Windows, use WSL")
    from ddpfix.report.rehearsal import as_json
    from ddpfix.smoke.outcome import exit_status

    is_default = click.get_current_context().get_parameter_source("launches") is ParameterSource.DEFAULT
    plan = Plan(**options, may_skip=is_default)
    if not plan.is_module and not os.path.isfile(plan.script):
        cause = "is a folder; to run a package, use -m" if os.path.isdir(plan.script) else "no such file"
        raise InputError(f"{plan.script}: {cause}")
    table = _rehearse(plan, python)
    findings = _findings(table.outcomes)
    with writing_to(sys.stdout):
        if output_format == "json":
            sys.stdout.write(as_json(table.outcomes, [[finding for finding, _ in each] for each in findings]))
        else:
            _show(table, findings)
    tell("logs", str(table.outcomes[0].log.parent))
    raise Finished(exit_status(table.outcomes))


def _rehearse(plan: Plan, python: str) -> LaunchTable:
    from rich.live import Live

    from ddpfix.report.console import make_console
    from ddpfix.report.rehearsal import LaunchTable
    from ddpfix.smoke.interpreter import find_interpreter
    from ddpfix.smoke.launch import Rehearsal

    interpreter = find_interpreter(python, plan)
    logs = Path(os.path.realpath(tempfile.mkdtemp(prefix="ddpfix-smoke-")))
    for stop in (signal.SIGTERM, signal.SIGHUP):  # As after Ctrl-C, wait until the script's processes are gone.
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, signal.default_int_handler)
    rehearsal = Rehearsal(plan, interpreter, logs)
    table, console = LaunchTable(plan.launches), make_console(stderr=True)
    with Live(table, console=console, transient=True) if console.is_interactive else nullcontext():
        for launch in plan.launches:
            if not console.is_interactive:
                tell("rehearsing", launch)
            table.add(rehearsal.run(launch, table.show_activity))
    return table


def _findings(outcomes: list[Outcome]) -> list[Findings]:
    """For each outcome, the findings of `ddpfix check` on the line of its fault."""
    from ddpfix.smoke.outcome import FAULTS

    locations = [outcome.verdict.location if outcome.verdict.result in FAULTS else None for outcome in outcomes]
    if not any(locations):
        return [[] for _ in outcomes]
    from ddpfix.smoke.explanation import findings_at

    try:
        found = findings_at({location for location in locations if location})
    except Exception as error:  # The results stand without it.
        tell("warning", f"could not run `ddpfix check` on the lines that failed: {str(error) or type(error).__name__}")
        found = {}
    return [found.get(location, []) if location else [] for location in locations]


def _show(table: LaunchTable, findings: list[Findings]) -> None:
    from ddpfix.report.console import make_console
    from ddpfix.report.finding import FindingView
    from ddpfix.report.rehearsal import FailureView, UnreachedView
    from ddpfix.report.terminal import show_block
    from ddpfix.smoke.outcome import PASSES

    console, shown = make_console(), []
    for outcome, found in zip(table.outcomes, findings, strict=True):
        if outcome.verdict.result not in PASSES:
            show_block(console, FailureView(outcome))
        for finding, project in found:
            if finding not in shown:
                show_block(console, FindingView(finding, project))
                shown.append(finding)
    if (unreached := UnreachedView(table.outcomes)).entries:
        show_block(console, unreached)
    console.print(table)
