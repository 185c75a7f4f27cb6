"""`python -m tests.support.faulty_disk ...` is rdbserver on a disk that a test controls.

The test puts files in the folder that FAULTS names:

    crash     holds N: the server is killed just before its Nth file operation from then on
    fail      each sync of the log fails
    stall     each sync of the log waits until the file is gone; if it holds N, the first N syncs do not
    linger    a forked child waits, before its sync, until the file is gone
    journal   gets a line for each file operation
    clock     holds the seconds that the server's monotonic clock shows, if it is there when the server starts
"""

import itertools
import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from server.__main__ import main

FAULTY_SERVER = [sys.executable, "-m", "tests.support.faulty_disk"]
OPERATIONS = ("fsync", "fdatasync", "pwrite", "replace", "rename", "unlink", "mkdir", "ftruncate", "fchmod")


def _install(faults):
    server, count, syncs = os.getpid(), 0, itertools.count(1)

    def wait_while(name, number=1):
        with suppress(FileNotFoundError):
            while int((faults / name).read_text() or 0) < number:
                time.sleep(0.002)

    def intercept(name, operation):
        def intercepted(*arguments, **options):
            nonlocal count
            if (faults / "crash").exists() and (count := count + 1) == int((faults / "crash").read_text()):
                os.kill(server, signal.SIGKILL)
                os._exit(1)
            with (faults / "journal").open("a") as journal:
                journal.write(f"{name}\n")
            if name == "fdatasync":
                wait_while("stall", next(syncs))
                if (faults / "fail").exists():
                    raise OSError(5, os.strerror(5))
            if os.getpid() != server:
                wait_while("linger")
            return operation(*arguments, **options)

        return intercepted

    for name in OPERATIONS:
        setattr(os, name, intercept(name, getattr(os, name)))
    if (faults / "clock").exists():
        time.monotonic = lambda: float((faults / "clock").read_text())


def set_clock(faults, seconds):
    """The file is replaced in one step, so that the server never finds it empty."""
    (faults / "next clock").write_text(str(seconds))
    (faults / "next clock").replace(faults / "clock")


if __name__ == "__main__":
    _install(Path(os.environ["FAULTS"]))
    main()
