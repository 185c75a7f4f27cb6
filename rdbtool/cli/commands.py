"""Adds commands to a program. A run that names one imports no other, and starts sooner."""

import importlib
import sys
from collections.abc import Mapping

import typer

from rdbtool.cli.exits import guarded


def program_with(modules: Mapping[str, str]) -> typer.Typer:
    """`modules` gives the module of each command, in which a function has the command's name."""
    app = typer.Typer(rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
    for name in [each for each in sys.argv[1:2] if each in modules] or modules:
        command = getattr(importlib.import_module(modules[name]), name)
        summary = (command.__doc__ or "").partition("\n")[0]  # or the list of commands would cut it short
        app.command(short_help=summary)(guarded(command))
    return app
