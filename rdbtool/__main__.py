"""The entry point of rdbtool."""

import gc
import sys


def main() -> None:
    # Nothing that is imported becomes garbage, and searching it for some is a sixth of start-up.
    gc.disable()
    if sys.argv[1:] == ["--version"]:  # scripts probe for it, and need not wait for typer
        from rdbkit.version import VERSION

        print(f"rdbtool {VERSION}")
        return
    from rdbtool.cli.app import app
    from rdbtool.cli.exits import run

    gc.freeze()
    gc.enable()
    run(app, "rdbtool")


if __name__ == "__main__":
    main()
