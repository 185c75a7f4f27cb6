"""Keeps two processes off the same files, without lock files that a crash would leave behind."""

import fcntl
import hashlib
import os
import struct
import sys
from pathlib import Path
from typing import Self

from rdbkit.errors import Refused

_RANGE = struct.Struct("hhqqi4x")


class Claims:
    """On Linux a name is one byte of a lock on its directory. Elsewhere the whole directory is locked."""

    def __init__(self, cause: str, hint: str) -> None:
        """They are those of a refusal."""
        self._cause, self._hint = cause, hint
        self._directories: dict[Path, int] = {}

    def claim(self, path: Path) -> None:
        """Until `release`, or the end of the process."""
        directory = path.parent.resolve()
        if directory not in self._directories:
            self._directories[directory] = os.open(directory, os.O_RDONLY)
        if not _lock(self._directories[directory], path.name):
            raise Refused(self._cause, path=str(path), hint=self._hint)

    def release(self) -> None:
        while self._directories:
            os.close(self._directories.popitem()[1])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def log_claim(log_directory: Path, log_name: str) -> Path:
    """What is claimed for a log. It lies beside the log's directory, which may not exist yet."""
    return log_directory.parent / f"{log_directory.name}.{log_name}"


def _lock(descriptor: int, name: str) -> bool:
    if sys.platform != "linux":
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True
    place = int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:7])

    def request(command: int, kind: int) -> int:
        answer: int = _RANGE.unpack(
            fcntl.fcntl(descriptor, command, _RANGE.pack(kind, os.SEEK_SET, place, 1, 0))
        )[0]
        return answer

    # A directory can only be locked for reading, so take that and then ask whether anyone else has it too.
    request(fcntl.F_OFD_SETLK, fcntl.F_RDLCK)
    if not (is_alone := request(fcntl.F_OFD_GETLK, fcntl.F_WRLCK) == fcntl.F_UNLCK):
        request(fcntl.F_OFD_SETLK, fcntl.F_UNLCK)
    return is_alone
