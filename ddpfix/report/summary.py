"""The line that ends a run, and names the next command."""

from __future__ import annotations

from typing import NamedTuple

from ddpfix.findings import LAUNCHES
from ddpfix.report.results import Results
from ddpfix.report.wording import count, joined


class Outcome(NamedTuple):
    """What `apply` did, or would do."""

    command: str
    """The one that was run, but never a dry run."""
    fixed: int
    files: int
    unwritable: int
    dry_run: bool


def of_check(results: Results, arguments: str) -> str:
    """`arguments` are the paths and options for the next command, each after a space."""
    tally = _tally(results) + _baseline(results)
    return f"{tally} {_next_step(results, arguments)}" if results.found else tally


def of_apply(results: Results, arguments: str, outcome: Outcome) -> str:
    if outcome.fixed:
        verb = "Would fix" if outcome.dry_run else "Fixed"
        left = f", {len(results.found):,} left" if results.found else ""
        done = f"{verb} {count(outcome.fixed, 'finding')} in {count(outcome.files, 'file')}{left}{_errors(results)}."
    else:
        done = ("Nothing was changed. " if results.found or results.errors else "") + _tally(results)
    done += _baseline(results)
    failing = _still_failing(results, would=outcome.dry_run and bool(outcome.fixed))
    if outcome.unwritable:
        files = "it" if outcome.unwritable == 1 else "they"
        return f"{done} Run `{outcome.command}` once {files} can be written.{failing}"
    if outcome.fixed and outcome.dry_run:
        return f"{done}{failing} Run `{outcome.command}` to write the changes."
    if results.found:
        return f"{done}{failing} {_next_step(results, arguments)}"
    return f"{done} Try each launch with `ddpfix smoke SCRIPT`." if outcome.fixed else done


def _still_failing(results: Results, *, would: bool) -> str:
    launches = [f"`{launch}`" for launch in LAUNCHES if launch in results.failing]
    noun, verb = ("launch", "still fails") if len(launches) == 1 else ("launches", "still fail")
    return f" The {joined(launches)} {noun} {'would still fail' if would else verb}." if launches else ""


def _tally(results: Results) -> str:
    if not results.found:
        return f"No findings in {count(results.files, 'file')}{_errors(results)}."
    files = len({found.project.on_disk(found.finding.path) for found in results.found})
    return f"{count(len(results.found), 'finding')} in {count(files, 'file')}{_errors(results)}."


def _baseline(results: Results) -> str:
    held = f" The baseline holds {count(results.baselined, 'known finding')}." if results.baselined else ""
    if not results.stale:
        return held
    entries = "1 baseline entry is" if results.stale == 1 else f"{results.stale:,} baseline entries are"
    return f"{held} {entries} no longer needed; `ddpfix check --write-baseline` updates the file."


def _errors(results: Results) -> str:
    return f"; {count(len(results.errors), 'file')} with errors" if results.errors else ""


def _next_step(results: Results, arguments: str) -> str:
    safeties = [found.finding.fix.safety for found in results.found if found.finding.fix]
    safe, unsafe = safeties.count("safe"), safeties.count("unsafe")
    if safe:
        more = f", and {unsafe:,} more with `--unsafe`" if unsafe else ""
        return f"Fix {safe:,} with `ddpfix apply{arguments}`{more}."
    if unsafe:
        return f"Review {count(unsafe, 'unsafe fix')} with `ddpfix apply --unsafe -i{arguments}`."
    return f"See `ddpfix explain {results.found[0].finding.rule}` for what to do by hand."
