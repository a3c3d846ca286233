"""The command line: the only place that reads flags or prints."""

from capsnet.cli.program import main

__all__ = ["main"]
