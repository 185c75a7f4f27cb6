"""Finds how much memory and how many cores this process may really use."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_KIB = 1024
_ONLY_RESERVED_BYTES = 8 << 40  # A sanitizer reserves this much, and aborts when it meets a limit.

_is_process_ours = False


def claim_process() -> None:
    """Only our own programs call this. Another program's memory is never limited, and it is never forked."""
    global _is_process_ours
    _is_process_ours = True


def is_process_ours() -> bool:
    return _is_process_ours


def _text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text()
    return ""


def _number_after(name: str, text: str) -> int | None:
    found = re.search(rf"^{name}:?\s+(\d+)", text, re.MULTILINE)
    return int(found[1]) if found else None


def _control_groups(controller: str) -> Iterator[Path]:
    """Yields the folders whose limits apply, for version 2 or 1 of control groups."""
    for line in _text(_OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / each for each in (own, *own.parents))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        words = (
            _text(group / "cpu.max") or _text(group / "cpu.cfs_quota_us") + _text(group / "cpu.cfs_period_us")
        ).split()
        if len(words) == 2 and words[0].isdigit():
            cores = min(cores, max(int(words[0]) // int(words[1]), 1))
    return cores


def process_bytes(figure: str = "VmRSS", pid: int | str = "self") -> int:
    """Returns one of a process's figures of memory, or 0 where the system does not tell."""
    return _KIB * (_number_after(figure, _text(Path(f"/proc/{pid}/status"))) or 0)


def memory_limits() -> Iterator[tuple[int, Path]]:
    """Yields each limit of this process's control groups, and the file that sets it."""
    for group in _control_groups("memory"):
        for file in (group / "memory.max", group / "memory.limit_in_bytes"):
            if (limit := _text(file).strip()).isdigit():
                yield int(limit), file


def spare_bytes() -> int:
    """Returns the memory that this process can still take, within the limits of its container and its own."""
    available = _number_after("MemAvailable", _text(Path("/proc/meminfo")))
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    spare = [whole // 2 if available is None else _KIB * available]
    for limit, file in memory_limits():  # Cached files do not count, since the kernel drops them first.
        statistics = _text(file.with_name("memory.stat"))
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
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, usual)
