"""`ddpfix` itself."""

from __future__ import annotations

from importlib import import_module

import click

from ddpfix import __version__
from ddpfix.project.config import unknown_name

COMMANDS = ("check", "apply", "diagnose", "explain", "why", "smoke")
"""Each is defined under its own name, in the module of that name."""


class _LazyGroup(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"ddpfix.cli.{cmd_name}"), cmd_name) if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            ctx.fail(unknown_name("command", args[0], COMMANDS))
        return super().resolve_command(ctx, args)


@click.group(cls=_LazyGroup, context_settings={"max_content_width": 100, "help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="ddpfix %(version)s")
def ddpfix() -> None:
    """Find and fix PyTorch code that breaks between one GPU and several.

    Exits with 0 if nothing is left to report, with 1 if findings remain, and with 2 after an error.
    """
