"""Reads past the sectors that a disk refuses, so that parity can mend them.

A failing disk gives an error instead of wrong bytes, and so do ZFS and Btrfs for any damage that they find.
"""

import errno

from rdbkit.io.random_access import RandomAccess

_SECTOR_BYTES = 4096
_ALWAYS_TRIED_BYTES = 1 << 20


def is_unreadable(error: OSError) -> bool:
    return error.errno == errno.EIO


class PastBadSectors(RandomAccess):
    """Zeros stand for a bad sector, so what is read must be checked. `bad` collects their offsets."""

    def __init__(self, file: RandomAccess, bad: set[int]) -> None:
        self._file, self._bad, self.size = file, bad, file.size

    def read(self, start: int, end: int) -> bytes:
        """Each failure can take a disk seconds, so no sector that is known to be bad is asked for again."""
        end = min(end, self.size)
        sectors = range(start - start % _SECTOR_BYTES, end, _SECTOR_BYTES)
        if not self._bad or self._bad.isdisjoint(sectors):
            try:
                return self._file.read(start, end)
            except OSError as error:
                if not is_unreadable(error):
                    raise
        return b"".join(self._part(at, max(at, start), min(at + _SECTOR_BYTES, end)) for at in sectors)

    def _part(self, sector: int, start: int, end: int) -> bytes:
        if sector not in self._bad:
            try:
                return self._file.read(start, end)
            except OSError as error:
                is_past_mending = len(self._bad) * _SECTOR_BYTES > self.size // 50 + _ALWAYS_TRIED_BYTES
                if is_past_mending or not is_unreadable(error):
                    raise
                self._bad.add(sector)
        return bytes(end - start)
