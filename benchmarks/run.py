"""Runs the benchmarks for `make bench`, or one suite for `make bench ONLY=reading`."""

import compileall
import importlib
import os
import sys

from tests.support.servers import ROOT

SUITES = (
    "starting",
    "reading",
    "scaling",
    "searching",
    "converting",
    "huge_values",
    "questioning",
    "serving",
    "queueing",
    "persisting",
    "logs",
    "replaying",
    "reverting",
    "binary_data",
    "modules",
    "repairing",
    "backing_up",
    "storing",
    "many_keys",
    "estimating",
    "following",
    "replicating",
    "clustering",
)

if __name__ == "__main__":
    os.environ["COLD"] = "1"  # A fork of a warm interpreter would have no start-up time, and other memory.
    for package in ("rdbkit", "server", "rdbtool", "aoftool"):  # An installed copy is compiled too.
        compileall.compile_dir(ROOT / package, quiet=1)
    for suite in sys.argv[1:] or SUITES:
        importlib.import_module(f"benchmarks.{suite}").main()
