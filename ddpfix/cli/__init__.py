"""The commands: they read flags, call the library, and hand the result to a reporter."""

from ddpfix.cli.entry import main

__all__ = ["main"]
