"""The `granum` command."""

from granum.cli.program import main

__all__ = ["main"]
