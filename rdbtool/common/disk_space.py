"""Refuses a job that cannot fit on its disk, since a full disk can stop a running server."""

import errno
import shutil
from pathlib import Path

from rdbtool.common.units import size_text


def require_space(directory: Path, needed: int, job: str) -> None:
    usage = shutil.disk_usage(directory)
    if usage.total and usage.free < needed:  # Some network file systems report no sizes at all.
        cause = f"{job} needs {size_text(needed)}, but the disk has only {size_text(usage.free)} free"
        raise OSError(errno.ENOSPC, cause, str(directory))
