"""Reads the limits that a container sets."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_GROUPS, _OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def text_of(path: Path) -> str:
    """Returns nothing where the system has no such file."""
    with suppress(OSError):
        return path.read_text()
    return ""


def control_groups(controller: str) -> Iterator[Path]:
    """Yields the folders whose limits apply, for version 2 or 1 of control groups."""
    for line in text_of(_OWN_GROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (_GROUPS / controllers / each for each in (own, *own.parents))
