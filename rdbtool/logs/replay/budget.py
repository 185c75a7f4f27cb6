"""Divides a memory budget among workers, and chooses how many shares keep each of them within it."""

from typing import NamedTuple

from rdbkit.errors import Unsupported
from rdbkit.io.cores import allowed_jobs
from rdbtool.common.machine import process_bytes, spare_bytes
from rdbtool.common.units import size_text

_MIB = 1 << 20
_PROCESS_BYTES = 48 * _MIB  # An interpreter with the server's core needs this much before it has any data.
_LEAST_ALLOWANCE = 16 * _MIB
# A byte of a file usually takes under the first number of bytes in memory. Shares cost little, so they are
# made for the second number, unless they would then be too many.
_USUAL_GROWTH, _CAREFUL_GROWTH = 8, 64
_MANY_SHARES = 4096
_FULL_SIZED_SHARE = 8 * _MIB


class TooLarge(Unsupported):
    kind = "memory"

    def __init__(self, what: str, spare: int) -> None:
        super().__init__(
            f"{what} needs more than the {size_text(spare)} of memory that this machine can spare",
            hint="`aoftool cut` executes nothing, and needs no memory for the data.",
        )


class Budget(NamedTuple):
    total: int
    workers: int
    spare: int  # The machine can give one worker this much, if a share does not fit its allowance.

    @classmethod
    def of(cls, max_memory: int) -> "Budget":
        spare = spare_bytes() * 9 // 10
        total = min(max_memory, spare + process_bytes())
        return cls(total, max(min(allowed_jobs(), total // (2 * _PROCESS_BYTES) - 1), 1), spare)

    @property
    def tables(self) -> int:
        """Each of the two sets of names may take this much, and so may the buffers of the shares."""
        return self.total // 16

    @property
    def allowance(self) -> int:
        """Each worker may hold this much data."""
        own = _PROCESS_BYTES + self.tables
        return max((self.total - own) // self.workers - own, _LEAST_ALLOWANCE)

    def share_count(self, file_bytes: int) -> int:
        room = max(min(self.allowance, self.total), 1)
        careful = min(_CAREFUL_GROWTH * file_bytes // room, _MANY_SHARES)
        return 1 + max(careful, _USUAL_GROWTH * file_bytes // max(room, _USUAL_GROWTH * _FULL_SIZED_SHARE))
