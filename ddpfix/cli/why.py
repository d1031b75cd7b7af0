"""`ddpfix why`."""

from __future__ import annotations

import os
import sys

import click

from ddpfix.analysis import explain_line
from ddpfix.cli.output import Finished, writing_to
from ddpfix.cli.request import load_projects
from ddpfix.project import InputError
from ddpfix.report.escape import escape
from ddpfix.report.why import lines_of


@click.command(short_help="Show what the analysis knows at a line.")
@click.argument("place", metavar="FILE:LINE")
def why(place: str) -> None:
    """Show the values at a line with their conditions, the calls that were skipped, and why rules kept silent.

    The output is for people, and may change.
    """
    name, _, number = place.rpartition(":")
    if not name or not number.isdecimal() or os.path.isdir(name):
        raise click.UsageError(f"{place!r} is not of the form FILE:LINE, such as train.py:120.")
    (project,) = load_projects([name])
    path = min(project.chosen, key=lambda one: project.on_disk(one) != one, default=None)
    if path is None or project.tree(path) is None:
        raise InputError(f"{name}: {project.errors[path] if path else 'it is no Python file'}")
    found = explain_line(project, path, int(number))
    if found is None:
        raise InputError(f"{name} has no statement on line {number}")
    with writing_to(sys.stdout):
        sys.stdout.writelines(f"{escape(line)}\n" for line in lines_of(*found))
    raise Finished(0)
