"""Keeps versions in a file, since a hot key can have millions and a worker must hand them over."""

import pickle
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from rdbkit.scratch import ScratchPath
from rdbtool.history.versions import Version

OWN_NAME = 0  # This is the life of every version under the name that was asked for.


class _Late(NamedTuple):
    """Holds a version that was found after its time. It belongs between these two counts of versions."""

    least: int
    most: int
    life: int
    version: Version


class VersionSpool:
    """Only the versions of the `kept_lives` are read back."""

    def __init__(self, path: Path) -> None:
        self._path, self._late = ScratchPath.at(path), list[_Late]()
        self._file: IO[bytes] | None = None
        self.count, self.kept_lives = 0, {OWN_NAME}

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._path.open(writes=True) as self._file:
            yield
        self._file = None  # An open file cannot be passed to another process.

    def add(self, version: Version, life: int = OWN_NAME) -> None:
        assert self._file is not None
        pickle.dump((life, version), self._file, pickle.HIGHEST_PROTOCOL)
        self.count += 1

    def add_late(self, version: Version, life: int, after: int) -> None:
        """The version is put in the order of its time, but never among the first `after` versions."""
        self._late.append(_Late(after, self.count, life, version))

    def __iter__(self) -> Iterator[Version]:
        late = deque(sorted(self._late, key=lambda each: each.version.origin.time_ms or 0))
        with self._path.open(writes=False) as file:
            for number in range(self.count):
                life, version = pickle.load(file)
                while late and _comes_before(late[0], number, version):
                    if (first := late.popleft()).life in self.kept_lives:
                        yield first.version
                if life in self.kept_lives:
                    yield version
        yield from (each.version for each in late if each.life in self.kept_lives)


def _comes_before(late: _Late, number: int, version: Version) -> bool:
    is_earlier = (late.version.origin.time_ms or 0) < (version.origin.time_ms or 0)
    return number >= late.most or (number >= late.least and is_earlier)
