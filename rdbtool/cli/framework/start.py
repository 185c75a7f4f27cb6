"""Starts one of the two tools."""

import gc
import importlib
import sys


def start(program: str) -> None:
    # Imports make no garbage, and looking for some would take a sixth of the start-up time.
    gc.disable()
    if sys.argv[1:2] == ["--version"]:  # Scripts probe with this flag, and need not wait for imports.
        from rdbkit.version import VERSION

        print(f"{program} {VERSION}")
        return
    from rdbtool.cli.framework.exits import run

    try:
        run(importlib.import_module(f"{program}.cli.app").app, program)
    finally:
        gc.freeze()  # The interpreter would search every object for garbage several times as it ends.
