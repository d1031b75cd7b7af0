"""The budgets of one root. What they cut off becomes unknown, and is recorded."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    statements: int = 60_000
    call_depth: int = 24
    nodes: int = 250_000
    """Of the decision diagrams."""
    path_nodes: int = 150
    """Under a larger path condition, no call is followed."""
    cases: int = 24
    """Of one tracked value."""
    unrolled: int = 8
    """The items of a loop that are followed one by one."""
    repeats_in_script: int = 1200
    """Calls of one function with arguments of one kind are followed until they have cost this many statements."""
    repeats_in_method: int = 250
    long_script: int = 5000
    """Past this many statements, only the calls that speak of the launch or get something relevant are followed."""
    long_method: int = 1500
    long_call: int = 400
    """A function that may run this many statements is followed from one script for all, if many call it."""
    many_scripts: int = 4
