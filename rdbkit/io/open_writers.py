"""Finds out whether some process has a file open for writing. Redis takes no lock that would show it."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def is_being_written(path: Path) -> bool | None:
    """Returns None if that cannot be known.

    It takes Linux, a file system with leases, and a file of our own.
    """
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        return None
    try:
        with suppress(OSError):
            # If another process opened the file just now, the default signal of a lease would kill us.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            return False
        return None
    finally:
        os.close(descriptor)
