"""The line that ends a run, and names the next command."""

from __future__ import annotations

from ddpfix.report.results import Results
from ddpfix.report.wording import count


def of_check(results: Results, arguments: str) -> str:
    """`arguments` are the paths and options for the next command, each after a space."""
    if not results.found:
        return f"No findings in {count(results.files, 'file')}{_errors(results)}."
    files = len({found.finding.path for found in results.found})
    tally = f"{count(len(results.found), 'finding')} in {count(files, 'file')}"
    return f"{tally}{_errors(results)}. {_next_step(results, arguments)}"


def of_apply(results: Results, arguments: str, *, mended: int, files: int, rerun: str | None) -> str:
    """`rerun` is the command that makes a dry run real; None after a real run."""
    if not mended:
        return ("Nothing was changed. " if results.found or results.errors else "") + of_check(results, arguments)
    done = f"{'Would fix' if rerun else 'Fixed'} {count(mended, 'finding')} in {count(files, 'file')}"
    if results.found:
        done += f", {len(results.found):,} left"
    if rerun:
        return f"{done}{_errors(results)}. Run `{rerun}` to write the changes."
    next_step = _next_step(results, arguments) if results.found else "Try each launch with `ddpfix smoke SCRIPT`."
    return f"{done}{_errors(results)}. {next_step}"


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
