"""Whether some process has a file open for writing. Redis takes no lock that would tell."""

import fcntl
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path


def is_being_written(path: Path) -> bool | None:
    """None if there is no telling: off Linux, on a file system without leases, or for another user's file."""
    if sys.platform != "linux":
        return None
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except PermissionError:
        return None
    try:
        with suppress(OSError):
            # Someone who opened it just now would otherwise send us a signal that kills.
            fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
            try:
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            except BlockingIOError:
                return True
            return False
        return None
    finally:
        os.close(descriptor)
