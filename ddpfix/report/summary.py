"""The line that ends a run, and names the next command."""

from __future__ import annotations

from typing import NamedTuple

from ddpfix.report.results import Results
from ddpfix.report.wording import count


class Outcome(NamedTuple):
    """What `apply` did, or would do."""

    command: str
    """The one that was run, but never a dry run."""
    mended: int
    files: int
    unwritable: int
    dry_run: bool


def of_check(results: Results, arguments: str) -> str:
    """`arguments` are the paths and options for the next command, each after a space."""
    return f"{_tally(results)} {_next_step(results, arguments)}" if results.found else _tally(results)


def of_apply(results: Results, arguments: str, outcome: Outcome) -> str:
    if outcome.mended:
        verb = "Would fix" if outcome.dry_run else "Fixed"
        left = f", {len(results.found):,} left" if results.found else ""
        done = f"{verb} {count(outcome.mended, 'finding')} in {count(outcome.files, 'file')}{left}{_errors(results)}."
    else:
        done = ("Nothing was changed. " if results.found or results.errors else "") + _tally(results)
    if outcome.unwritable:
        return f"{done} Run `{outcome.command}` once {'it' if outcome.unwritable == 1 else 'they'} can be written."
    if outcome.mended and outcome.dry_run:
        return f"{done} Run `{outcome.command}` to write the changes."
    if results.found:
        return f"{done} {_next_step(results, arguments)}"
    return f"{done} Try each launch with `ddpfix smoke SCRIPT`." if outcome.mended else done


def _tally(results: Results) -> str:
    if not results.found:
        return f"No findings in {count(results.files, 'file')}{_errors(results)}."
    files = len({found.finding.path for found in results.found})
    return f"{count(len(results.found), 'finding')} in {count(files, 'file')}{_errors(results)}."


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
