"""Starts one of the two tools."""

import gc
import importlib
import sys


def start(program: str) -> None:
    # Nothing that is imported becomes garbage, and searching it for some is a sixth of start-up.
    gc.disable()
    if sys.argv[1:2] == ["--version"]:  # scripts probe for it, and need not wait for typer
        from rdbkit.version import VERSION

        print(f"{program} {VERSION}")
        return
    from rdbtool.cli.framework.exits import run

    app = importlib.import_module(f"{program}.cli.app").app
    gc.freeze()
    gc.enable()
    run(app, program)
