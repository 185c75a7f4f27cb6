"""Says how many cores a job may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from rdbkit.errors import BadArgument
from rdbkit.io.control_groups import control_groups, text_of

_chosen_jobs: int | None = None


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in control_groups("cpu"):
        words = (
            text_of(group / "cpu.max")
            or text_of(group / "cpu.cfs_quota_us") + text_of(group / "cpu.cfs_period_us")
        ).split()
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, max(int(words[0]) // int(words[1]), 1))
    return cores


def allowed_jobs() -> int:
    if _chosen_jobs is not None:
        return _chosen_jobs
    if not (text := os.environ.get("RDBKIT_JOBS", "").strip()):
        return usable_cores()
    if not (text.isdecimal() and int(text)):
        raise BadArgument("RDBKIT_JOBS must be a whole number of at least 1")
    return int(text)


@contextmanager
def limited_jobs(jobs: int | None) -> Iterator[None]:
    """The choice holds for all threads of the process. None makes no choice."""
    global _chosen_jobs
    before, _chosen_jobs = _chosen_jobs, jobs or _chosen_jobs
    try:
        yield
    finally:
        _chosen_jobs = before
