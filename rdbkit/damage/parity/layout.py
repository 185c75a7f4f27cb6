"""Defines version 1 of the parity format. Everything about its shape follows from the size of the data.

The data is cut into cells, which fill a table row by row. Each column is coded by itself, so that a long hole
costs each column only a few cells. A row of parity is a skippable frame, which lz4 and zstd step over:

    5c 2a 4d 18 | size (4) | "rdbRS" | version (1) | size of the data (6) | xxHash32 (4) | a packet a column
    packet = a cell of parity | two check values (4 each) | xxHash32 (4), seeded with the packet's number

Numbers are little-endian. The rows follow the data in its own file, or lie in a file beside it.
"""

import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xxhash import xxh32_intdigest

from rdbkit.io.random_access import RandomAccess
from rdbkit.io.relays import CHUNK_BYTES

ENDING = ".parity"
HEADER_BYTES = 24

_FRAME, _MARK = b"\x5c\x2a\x4d\x18", b"rdbRS\x01"
_CHECKS = struct.Struct("<II")
_MOST_ROWS = 1024
_SHORTEST_CELL, _LONGEST_CELL = 32, 8 << 10
_SPARE_ROWS = 9  # A hole costs a column at most two cells beyond its share, so these cover four holes.
_LONGEST_SMALL_PARITY = 16 << 10


class Packet(NamedTuple):
    cell: bytes
    checks: tuple[int, ...]


class Layout:
    def __init__(self, data_bytes: int) -> None:
        self.data_bytes = data_bytes
        self.rows = min(-(-data_bytes // _SHORTEST_CELL), _MOST_ROWS) or 1
        # With more columns, the two ends of a hole seldom fall into the same one.
        self.columns = max(-(-data_bytes // (_MOST_ROWS * _LONGEST_CELL)), min(data_bytes >> 21, 8), 1)
        self.cell_bytes = 2 * -(-data_bytes // (2 * self.rows * self.columns)) or 2
        self.parity_rows = self.rows // 100 + _SPARE_ROWS
        self.packet_bytes = self.cell_bytes + _CHECKS.size + 4
        self.row_bytes = HEADER_BYTES + self.columns * self.packet_bytes
        self.parity_bytes = self.parity_rows * self.row_bytes

    @property
    def header(self) -> bytes:
        fields = _FRAME + _little(self.row_bytes - 8, 4) + _MARK + _little(self.data_bytes, 6)
        return fields + _little(xxh32_intdigest(fields), 4)

    def cell_offset(self, row: int, column: int) -> int:
        return (row * self.columns + column) * self.cell_bytes

    def packet_offset(self, row: int, column: int) -> int:
        return row * self.row_bytes + HEADER_BYTES + column * self.packet_bytes

    def encode_packet(self, row: int, column: int, packet: Packet) -> bytes:
        fields = packet.cell + _CHECKS.pack(*packet.checks)
        return fields + _little(xxh32_intdigest(fields, row * self.columns + column), 4)

    def parse_packet(self, row: int, column: int, data: bytes) -> Packet | None:
        """Returns None if the packet is damaged."""
        if len(data) != self.packet_bytes:
            return None
        packet = Packet(data[: self.cell_bytes], _CHECKS.unpack_from(data, self.cell_bytes))
        return packet if self.encode_packet(row, column, packet) == data else None

    def cells_of(self, data: RandomAccess, columns: Sequence[int]) -> Iterator[tuple[int, list[bytes]]]:
        """Yields each of these columns, which must be sorted. Zeros stand for what the file lacks."""
        size, width = self.cell_bytes, max(data.batch_bytes // (self.rows * self.cell_bytes), 1)
        band, first, stop = list[bytes](), 0, 0
        for column in columns:
            if column >= stop:
                band.clear()
                first, stop = column, min(column + width, columns[-1] + 1)
                ranges = [
                    (self.cell_offset(row, first), min(self.cell_offset(row, stop), self.data_bytes))
                    for row in range(self.rows)
                ]
                band = data.read_ranges(ranges)
            at = (column - first) * size
            yield column, [each[at : at + size].ljust(size, b"\0") for each in band]


def find_layout(file: RandomAccess, *, follows_data: bool) -> Layout | None:
    """Looks for any row whose header is whole, from the end of the file."""
    lowest = max(file.size - file.size // 50 - _LONGEST_SMALL_PARITY, 0) if follows_data else 0
    for end in range(file.size, lowest, -CHUNK_BYTES):
        start = max(end - CHUNK_BYTES, lowest)
        block, at = file.read(start, end + HEADER_BYTES), -1
        while (at := block.find(_FRAME, at + 1)) >= 0:
            header = block[at : at + HEADER_BYTES]
            if (
                header[8:14] != _MARK
                or (layout := Layout(int.from_bytes(header[14:20], "little"))).header != header
            ):
                continue
            # A value can hold a whole backup, and other files can have been joined to this one.
            origin = layout.data_bytes if follows_data else 0
            row, rest = divmod(start + at - origin, layout.row_bytes)
            if row >= 0 and not rest and not (follows_data and file.size > origin + layout.parity_bytes):
                return layout
    return None


def _little(number: int, size: int) -> bytes:
    return number.to_bytes(size, "little")
