"""Runs many command lines of the tools at little cost: one interpreter imports them, and forks for each."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
import tempfile

from tests.support.programs import Outcome
from tests.support.servers import ROOT


def run_all(lines, directory):
    """Each line is the tool's name, the file for its standard input or None, and its arguments.

    Each runs in a new, empty working directory under `directory`, which is named by its number.
    """
    request = json.dumps(
        {"lines": [[each and str(each) for each in line] for line in lines], "in": str(directory)}
    )
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.forking"],
        input=request.encode(),
        stdout=subprocess.PIPE,
        check=True,
        cwd=ROOT,
    )
    return [Outcome(code, out.encode("latin-1"), err) for code, out, err in json.loads(done.stdout)]


def _run(tool, piped, arguments, directory):
    from rdbtool.cli.framework.exits import run

    os.mkdir(directory)
    with (
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
        open(piped or os.devnull, "rb") as given,
    ):
        if not (child := os.fork()):
            try:
                os.chdir(directory)
                for number, file in enumerate((given, out, err)):
                    os.dup2(file.fileno(), number)
                sys.argv, sys.stdin = [tool, *arguments], os.fdopen(0)
                run(sys.modules[f"{tool}.cli.app"].app, tool)
            except SystemExit as ending:
                sys.stdout.flush()
                os._exit(ending.code or 0)
            finally:
                os._exit(99)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        out.seek(0), err.seek(0)
        return code, out.read().decode("latin-1"), err.read().decode()


if __name__ == "__main__":
    request = json.load(sys.stdin)
    for package in map(importlib.import_module, ("rdbtool", "aoftool")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    lines = enumerate(request["lines"])
    results = [_run(tool, piped, rest, f"{request['in']}/{number}") for number, (tool, piped, *rest) in lines]
    json.dump(results, sys.stdout)
