"""Keeps two processes off the same files, even if they run on different hosts and share them through NFS.

The lock for NAME is on the empty file `.NAME.lock`, which its holder deletes. A lock file that a crash has
left holds no lock, and blocks nobody.
"""

import errno
import fcntl
import hashlib
import os
import struct
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Self

from rdbkit.errors import Refused

_RANGE = struct.Struct("hhqqi4x")
_LONGEST_NAME = 200
_CANNOT_CREATE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT)
_NO_LOCKS = (errno.ENOSYS, errno.EOPNOTSUPP)


class Claims:
    """Holds locks on paths.

    A full or read-only directory takes no lock file, so Linux marks the directory too.
    """

    def __init__(self, cause: str, hint: str) -> None:
        """`cause` and `hint` are for the error that is raised if another process holds a lock."""
        self._cause, self._hint = cause, hint
        self._held: dict[Path, ExitStack] = {}

    def claim(self, path: Path) -> None:
        """Locks the path until it is released or the process ends."""
        if (place := _place_of(path)) in self._held:
            return
        with ExitStack() as locks:
            try:
                locks.enter_context(_marked_in_directory(place))
                locks.enter_context(file_lock(place, waits=False))
            except BlockingIOError:
                raise Refused(self._cause, path=str(path), hint=self._hint) from None
            self._held[place] = locks.pop_all()

    def keep_only(self, paths: Iterable[Path]) -> None:
        for place in self._held.keys() - map(_place_of, paths):
            self._held.pop(place).close()

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.release()


def _place_of(path: Path) -> Path:
    return path.parent.resolve() / path.name


def log_claim(log_directory: Path, log_name: str) -> Path:
    """Returns the path to lock for an AOF. It is beside the AOF directory, which may not exist yet."""
    return log_directory.parent / f"{log_directory.name}.{log_name}"


def is_lock_file(path: Path) -> bool:
    return path.name.startswith(".") and path.name.endswith(".lock")


def is_empty(directory: Path) -> bool:
    """Lock files do not count."""
    return all(map(is_lock_file, directory.iterdir()))


@contextmanager
def file_lock(path: Path, *, waits: bool) -> Iterator[None]:
    """Raises BlockingIOError unless it `waits`. It locks nothing where no lock file exists or can be made."""
    name = os.fsencode(path.name)
    label = path.name if len(name) <= _LONGEST_NAME else hashlib.sha256(name).hexdigest()
    lock = path.with_name(f".{label}.lock")
    descriptor = _acquire(lock, fcntl.LOCK_EX if waits else fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
    finally:
        if descriptor is not None:
            with suppress(OSError):  # The lock file can belong to another user.
                if _is_named(descriptor, lock):
                    lock.unlink()
            os.close(descriptor)


def _acquire(lock: Path, operation: int) -> int | None:
    """Starts again if the last holder deleted the file between our open and our lock."""
    while (descriptor := _open(lock)) is not None:
        with ExitStack() as unless_locked:
            unless_locked.callback(os.close, descriptor)
            try:
                fcntl.flock(descriptor, operation)
            except OSError as error:
                if error.errno == errno.ESTALE:
                    continue
                if error.errno not in _NO_LOCKS:
                    error.filename = str(lock)
                    raise
            if _is_named(descriptor, lock):
                unless_locked.pop_all()
                break
    return descriptor


def _open(lock: Path) -> int | None:
    """Opens the file for writing if possible, since NFS gives an exclusive lock only to a writer."""
    while True:
        with suppress(FileNotFoundError):
            try:
                return os.open(lock, os.O_RDWR | os.O_NOFOLLOW)
            except OSError as error:
                if error.errno not in _CANNOT_CREATE:
                    raise
                return os.open(lock, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            descriptor = os.open(lock, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
        except FileExistsError:
            continue
        except OSError as error:
            if error.errno in _CANNOT_CREATE:
                return None
            raise
        _share(descriptor, lock.parent)
        return descriptor


def _share(descriptor: int, directory: Path) -> None:
    """Whoever may write the directory must be able to take over the file after a crash."""
    with suppress(OSError):
        status = directory.stat()
        os.fchmod(descriptor, 0o644 | status.st_mode & 0o022)
        os.fchown(descriptor, status.st_uid if os.geteuid() == 0 else -1, status.st_gid)


def _is_named(descriptor: int, lock: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), lock.lstat())
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise


@contextmanager
def _marked_in_directory(path: Path) -> Iterator[None]:
    """Locks one byte of the directory, which is chosen by the file's name. Only this host sees that lock."""
    if sys.platform != "linux":
        yield
        return
    place = int.from_bytes(hashlib.sha256(os.fsencode(path.name)).digest()[:7])
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        # A directory can only be locked for reading, so we take that lock and ask whether anyone else has it.
        fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _RANGE.pack(fcntl.F_RDLCK, os.SEEK_SET, place, 1, 0))
        other = fcntl.fcntl(
            descriptor, fcntl.F_OFD_GETLK, _RANGE.pack(fcntl.F_WRLCK, os.SEEK_SET, place, 1, 0)
        )
        if _RANGE.unpack(other)[0] != fcntl.F_UNLCK:
            raise BlockingIOError
        yield
    finally:
        os.close(descriptor)
