"""Reads and writes the batches of a segment. A batch is zero or more commands, two annotations and a seal.

`#AFTER:MS` says that the server had run none of the commands at that time, or is 0 if that is not known. The
seal has a time by which the server had run them all. `#OFFSET:N` is the replication offset after them.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rdbkit.aof.seals import seal
from rdbkit.damage.ranges import blocks, read_range
from rdbkit.io.inputs import Input
from rdbkit.kernels.crc64 import crc64

# Version 1 has no #AFTER.
_ENDING = re.compile(rb"(?:#AFTER:(\d+)\r\n)?#OFFSET:(\d+)\r\n(#SEAL:\d+:(\d+):(\d+):\w{16}\r\n)")
_LAST_ENDING = re.compile(_ENDING.pattern + rb"\Z")
_ENDING_BYTES = 160
_CHOICES = re.compile(rb"(?i)(\*2\r\n\$6\r\nSELECT\r\n\$\d+\r\n\d+\r\n|#[^\n]*\n)+")


class Batch(NamedTuple):
    start: int
    commands_end: int
    end: int
    after_ms: int | None
    offset: int
    time_ms: int

    @property
    def has_commands(self) -> bool:
        return self.start < self.commands_end

    @property
    def lag_ms(self) -> int:
        """The time of the batch's commands is late by at most this much."""
        return max(self.time_ms - self.after_ms, 0) if self.has_commands and self.after_ms else 0


def sealed_batch(commands: bytes, offset: int, after_ms: int, time_ms: int) -> bytes:
    marks = b"#AFTER:%d\r\n#OFFSET:%d\r\n" % (after_ms, offset)
    return b"".join(
        (commands, marks, seal(time_ms, len(commands) + len(marks), crc64(marks, crc64(commands, 0))))
    )


def batches_before(source: Input, end: int) -> Iterator[Batch]:
    """Yields the batches, last first.

    Each seal's length leads to the previous batch, so a stored value is never mistaken for a batch's ending.
    """
    while end > 0:
        origin = max(end - _ENDING_BYTES, 0)
        if not (found := _LAST_ENDING.search(read_range(source, origin, end))):
            return
        yield (batch := _batch(found, origin))
        end = batch.start


def batches_from(source: Input, start: int, end: int) -> Iterator[Batch]:
    """Yields the batches, beginning with the batch that holds the byte at `start`."""
    for origin, block in blocks(source, max(start - _ENDING_BYTES, 0), end, _ENDING_BYTES):
        for found in _ENDING.finditer(block):
            if (batch := _batch(found, origin)).start <= start < batch.end:
                yield batch
                start = batch.end


def has_writes(source: Input, batch: Batch) -> bool:
    """SELECT does not count, since a server sends it even before a message that changes no data."""
    return batch.has_commands and not _CHOICES.fullmatch(read_range(source, batch.start, batch.commands_end))


def _batch(found: re.Match[bytes], origin: int) -> Batch:
    start = origin + found.start(3) - int(found[5])
    after_ms = None if found[1] is None else int(found[1])
    return Batch(start, origin + found.start(), origin + found.end(), after_ms, int(found[2]), int(found[4]))
