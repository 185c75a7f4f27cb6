"""Measures the memory and the disk space that this machine would give a server."""

import os
import shutil
import tempfile
from contextlib import suppress
from itertools import starmap
from pathlib import Path
from typing import NamedTuple

from rdbtool.common.machine import memory_limits


class Limit(NamedTuple):
    size: int
    file: Path | None = None  # This is the control group's file that sets the limit.


def memory_limit() -> Limit:
    """Returns the machine's memory, or the lowest limit of this process's control groups."""
    machine = Limit(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    return min([machine, *starmap(Limit, memory_limits())], key=lambda limit: limit.size)


def free_bytes(directory: Path) -> int:
    return shutil.disk_usage(directory).free


def mount_of(directory: Path) -> Path:
    return next(each for each in (directory.resolve(), *directory.resolve().parents) if each.is_mount())


def other_disk(directory: Path, size: int) -> Path | None:
    """Returns a folder with room for that much, on another file system."""
    for folder in map(Path, ("/var/tmp", os.path.expanduser("~"), tempfile.gettempdir())):
        with suppress(OSError):
            if mount_of(folder) != mount_of(directory) and free_bytes(folder) > size:
                return folder
    return None
