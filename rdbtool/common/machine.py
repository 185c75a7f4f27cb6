"""Finds how much memory this process may really use."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rdbkit.io.control_groups import control_groups, text_of
from rdbkit.io.cores import limited_jobs

_KIB = 1024
_ONLY_RESERVED_BYTES = 8 << 40  # A sanitizer reserves this much, and aborts when it meets a limit.

_is_process_ours = False


def claim_process() -> None:
    """Only our own programs call this. Another program's memory is never limited, and it is never forked."""
    global _is_process_ours
    _is_process_ours = True


def is_process_ours() -> bool:
    return _is_process_ours


def _number_after(name: str, text: str) -> int | None:
    found = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def process_bytes(figure: str = "VmRSS", pid: int | str = "self") -> int:
    """Returns one of a process's figures of memory, or 0 where the system does not tell."""
    return _KIB * (_number_after(figure, text_of(Path(f"/proc/{pid}/status"))) or 0)


def memory_limits() -> Iterator[tuple[int, Path]]:
    """Yields each limit of this process's control groups, and the file that sets it."""
    for group in control_groups("memory"):
        for file in (group / "memory.max", group / "memory.limit_in_bytes"):
            if (limit := text_of(file).strip()).isdigit():
                yield int(limit), file


def spare_bytes() -> int:
    """Returns the memory that this process can still take, within the limits of its container and its own."""
    available = _number_after("MemAvailable", text_of(Path("/proc/meminfo")))
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    spare = [whole // 2 if available is None else _KIB * available]
    for limit, file in memory_limits():  # Cached files do not count, since the kernel drops them first.
        statistics = text_of(file.with_name("memory.stat"))
        held = (_number_after(name, statistics) for name in ("anon", "shmem", "total_rss"))
        spare.append(limit - sum(filter(None, held)))
    for kind, name in ((resource.RLIMIT_DATA, "VmData"), (resource.RLIMIT_AS, "VmSize")):
        if (most := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            spare.append(most - process_bytes(name))
    return max(min(spare), 0)


@contextmanager
def memory_limited(more_bytes: int) -> Iterator[None]:
    """Makes it a MemoryError to take more than that, where the kernel would otherwise kill the process."""
    if not _is_process_ours:
        yield
        return
    soft, hard = usual = resource.getrlimit(resource.RLIMIT_DATA)
    is_measurable = 0 < (used := process_bytes("VmData")) < _ONLY_RESERVED_BYTES
    if is_measurable and (soft == resource.RLIM_INFINITY or used + more_bytes < soft):
        resource.setrlimit(resource.RLIMIT_DATA, (used + more_bytes, hard))
    try:
        with limited_jobs(1):  # The stack of each thread would count against the limit.
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, usual)
