"""`ddpfix explain`."""

from __future__ import annotations

import sys

import click

from ddpfix.cli.output import writing_to
from ddpfix.project.config import require_known
from ddpfix.rules import manuals


@click.command(short_help="List the rules, or explain one.")
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """List the rules, or explain RULE with an example."""
    from ddpfix.report.console import make_console
    from ddpfix.report.manual import ManualPage, RuleList
    from ddpfix.report.terminal import show_block, show_sentence

    console, pages = make_console(), manuals()
    with writing_to(sys.stdout):
        if rule is None:
            show_block(console, RuleList(pages.values()))
            show_sentence(console, "Read about one with `ddpfix explain RULE`.")
        else:
            require_known("rule", [rule], pages)
            console.print(ManualPage(pages[rule]), crop=False)
