"""Runs a server that can be killed, lose its power, or find its disk full."""

import os
import random
import resource
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from aoftool.drill.disk import Disk, lay_out
from aoftool.drill.sync_interception import tapped_syncs
from rdbtool.scratch.server import ScratchServer, scratch_server

_LONGEST_TEAR = 2048


class FaultyServer:
    def __init__(self, server: ScratchServer, data: Path, disk: Disk | None) -> None:
        self.server, self._data, self._disk = server, data, disk

    def settle(self) -> None:
        """Syncs everything, as if the server had been running for a while."""
        if self._disk is not None:
            self._disk.sync(None)

    def fill_disk(self, room: int | None) -> None:
        """With `room`, the AOF can still grow by that many bytes, so that a write is cut short."""
        logs = []
        for path in self._data.rglob("*.aof") if room else ():
            with suppress(FileNotFoundError):  # A rewrite may just have removed the file.
                logs.append(((status := path.stat()).st_mtime_ns, status.st_size))
        self._limit_files(max(logs)[1] + room if logs and room else 0)

    def free_disk(self) -> None:
        self._limit_files(resource.getrlimit(resource.RLIMIT_FSIZE)[0])

    def crash(self, chance: random.Random) -> None:
        if self._disk is not None:
            self._disk.cut()
        self.server.kill()
        if self._disk is not None:
            kept, zeros = (chance.choice([0, chance.randrange(_LONGEST_TEAR)]) for _ in range(2))
            tree = self._disk.survivors(lambda unsynced: (unsynced[:kept] + bytes(zeros))[: len(unsynced)])
            lay_out(tree, self._data)

    def _limit_files(self, size: int) -> None:
        """Limits the server first, so that a child that it forks meanwhile inherits the limit."""
        limits = (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1])
        resource.prlimit(self.server.pid, resource.RLIMIT_FSIZE, limits)
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.server.pid:
                    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)


@contextmanager
def faulty_server(
    command: Sequence[str],
    data: Path,
    lines: Sequence[Sequence[str]],
    *,
    loses_power: bool,
    is_full: bool = False,
) -> Iterator[FaultyServer]:
    with ExitStack() as stack:
        disk = stack.enter_context(closing(Disk(data))) if loses_power else None
        tap = disk and stack.enter_context(tapped_syncs(disk.sync))
        launch = tap.launch if tap else {"file_size": 0} if is_full else {}
        server = stack.enter_context(scratch_server(command, data, lines, launch))
        if tap:
            tap.attach()
        yield FaultyServer(server, data, disk)
