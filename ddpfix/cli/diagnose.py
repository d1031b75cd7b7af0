"""`ddpfix diagnose`."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace

import click

from ddpfix import baseline
from ddpfix.cli.output import Finished, tell, writing_to
from ddpfix.cli.request import load_projects
from ddpfix.diagnose.failure import Job
from ddpfix.diagnose.log import lines_of_interest
from ddpfix.diagnose.matching import Diagnosis, diagnose_job, rules_for
from ddpfix.diagnose.parsing import read_job
from ddpfix.findings import LAUNCHES, Finding
from ddpfix.fixing import CheckResult, Repair, fix_groups
from ddpfix.project import InputError, Refused
from ddpfix.report.console import make_console
from ddpfix.report.diagnosis import DiagnosisView, failure_object, next_step
from ddpfix.report.fixes import views_of
from ddpfix.report.json_report import as_json
from ddpfix.report.progress import ProgressBar
from ddpfix.report.results import Results, relative
from ddpfix.report.terminal import show_block, show_findings, show_sentence
from ddpfix.report.wording import count
from ddpfix.rules import NAMES


@click.command(short_help="From a job's log to the cause and its fix.")
@click.option("--format", "output_format", type=click.Choice(["text", "json"]), default="text", help="JSON is for CI.")
@click.argument("log", required=False)
def diagnose(log: str | None, output_format: str) -> None:
    """Find the first failure in a job's log, and the findings that explain it. Nothing is written.

    Run it in the project. Without LOG, or with -, it reads standard input.

    Exits with 1 if the log shows a failure, with 0 if it shows none, and with 2 after an error.
    """
    job, results = _read(log), Results()
    if job is None:
        with writing_to(sys.stdout):
            sys.stdout.write(
                as_json(results, failure=None) if output_format == "json" else "The log shows no failure.\n"
            )
        raise Finished(0)

    # What really happened is shown even if the configuration or the baseline would leave it out.
    project = load_projects(["."])[0]
    with ProgressBar("Analysing") as progress:
        check_result = replace(CheckResult.run(project, rules_for(job.failure, NAMES), progress), launches=LAUNCHES)
    diagnosis = diagnose_job(job, project, check_result.findings)
    results.add(check_result, diagnosis.findings)
    for path, cause in results.named_errors:
        tell("warning", f"{path}: {cause}")
    with writing_to(sys.stdout):
        if output_format == "json":
            sys.stdout.write(as_json(results, failure=failure_object(diagnosis, project)))
        else:
            _show(diagnosis, check_result, results)
    raise Finished(1)


def _read(log: str | None) -> Job | None:
    if log is None and sys.stdin.isatty():
        raise click.UsageError("Name a log, or pipe one in. To paste one, give - and end with Ctrl-D.")
    try:
        with click.open_file(log or "-", "rb") as file:
            return read_job(lines_of_interest(file))
    except Refused as refusal:
        raise InputError(f"{'standard input' if log in (None, '-') else log}: {refusal}") from None


def _show(diagnosis: Diagnosis, check_result: CheckResult, results: Results) -> None:
    console, findings = make_console(), diagnosis.findings
    show_block(console, DiagnosisView(diagnosis, check_result.project))
    if not findings:
        show_sentence(console, next_step(diagnosis))
        return
    show_findings(console, results)
    repair = Repair.start(check_result)
    with ProgressBar("Verifying") as progress:
        fixed = [each for group in repair.make(fix_groups(findings, unsafe=True), progress) for each in group.findings]
    for view in views_of(repair, "would fix"):
        show_block(console, view)
    verb = ("explains" if len(findings) == 1 else "explain") if diagnosis.is_certain else "may explain"
    by_hand = f"See `ddpfix explain {findings[0].rule}` for what to do by hand."
    step = f"Make the fix with `{_command(fixed, repair)}`." if fixed else by_hand
    show_sentence(console, f"{count(len(findings), 'finding')} {verb} it. {step}")


def _command(findings: Sequence[Finding], repair: Repair) -> str:
    """The narrowest `apply` that makes these fixes."""
    project = repair.before.project
    words = ["ddpfix", "apply", "--select", ",".join(sorted({finding.rule for finding in findings}))]
    if any(finding.fix and finding.fix.safety == "unsafe" for finding in findings):
        words.append("--unsafe")
    if any(set(finding.launches).isdisjoint(project.config.launches) for finding in findings):
        words += ["--launch", ",".join(LAUNCHES)]
    if (project.root / baseline.FILE_NAME).exists():
        words.append("--no-baseline")
    paths = set(map(project.on_disk, [*repair.texts(), *(finding.path for finding in findings)]))
    if all(path.exists() for path in paths):  # a new file cannot be named
        words += [f"./{name}" if name.startswith("-") else name for name in sorted(map(relative, paths))]
    return shlex.join(words)
