"""Checks a file against its parity, and presents it as it was. The file itself is not changed."""

import io
import weakref
from array import array
from bisect import bisect_left
from collections.abc import Generator, Iterator, Sequence
from threading import Lock

from rdbkit.damage.decompressed import StoredDamage
from rdbkit.damage.parity.coding import library, scratch_file
from rdbkit.damage.parity.layout import HEADER_BYTES, Layout
from rdbkit.damage.parity.locating import cell_hash, check_values, damaged_cells
from rdbkit.io.inputs import Chunks, OnProgress
from rdbkit.io.random_access import RandomAccess
from rdbkit.io.relays import CHUNK_BYTES


class Mending:
    """Holds the right content of each damaged cell. The parity begins at `origin` in its file."""

    def __init__(
        self,
        layout: Layout,
        data: RandomAccess,
        parity: RandomAccess,
        origin: int,
        on_progress: OnProgress | None = None,
    ) -> None:
        self.layout, self._origin = layout, origin
        self.is_complete = True  # This is False if some column has more damage than its parity can mend.
        self.parity_damage: list[StoredDamage] = []
        self._places: dict[int, int] = {}  # Each cell's offset in the data maps to that in `_patches`.
        self._patches, self._lock = scratch_file(), Lock()
        weakref.finalize(self, self._patches.close)
        hashes, checks = self._hashes_of(data, on_progress), self._sound_checks(parity)
        damaged = {}
        for column, stored in enumerate(checks):
            if rows := damaged_cells(hashes[column :: layout.columns], stored):
                damaged[column] = rows
            self.is_complete &= rows is not None
        for column, cells in layout.cells_of(data, sorted(damaged)):
            self.is_complete &= self._mend(column, cells, damaged[column], checks[column], parity)
        self._offsets = sorted(self._places)
        self._stored_bytes = min(data.size, layout.data_bytes)
        self._has_excess = not origin and data.size > layout.data_bytes

    @property
    def data_damage(self) -> list[StoredDamage]:
        """Lists the mended ranges, in whole cells."""
        found: list[StoredDamage] = []
        for offset in self._offsets:
            _extend(found, offset, min(self.layout.cell_bytes, self.layout.data_bytes - offset))
        return found

    @property
    def is_data_sound(self) -> bool:
        is_as_long = self._stored_bytes == self.layout.data_bytes and not self._has_excess
        return self.is_complete and not self._places and is_as_long

    def applied_to(self, data: RandomAccess) -> RandomAccess:
        """Gives the data without its parity. A cut end that could not be mended stays cut."""
        return _Mended(data, self, self.layout.data_bytes if self.is_complete else self._stored_bytes)

    def patched(self, start: int, end: int, stored: bytes) -> bytes:
        size = self.layout.cell_bytes
        offsets = self._offsets[
            bisect_left(self._offsets, start - size + 1) : bisect_left(self._offsets, end)
        ]
        if not offsets:
            return stored.ljust(end - start, b"\0")
        result = bytearray(stored.ljust(end - start, b"\0"))
        with self._lock:
            for offset in offsets:
                first, stop = max(offset, start), min(offset + size, end)
                self._patches.seek(self._places[offset] + first - offset)
                result[first - start : stop - start] = self._patches.read(stop - first)
        return bytes(result)

    def _hashes_of(self, data: RandomAccess, on_progress: OnProgress | None) -> "array[int]":
        size, hashes = self.layout.cell_bytes, array("L")
        stream = _stream(data.chunks(0, min(data.size, self.layout.data_bytes)))
        for row in range(self.layout.rows):
            hashes.extend(cell_hash(stream.read(size).ljust(size, b"\0")) for _ in range(self.layout.columns))
            if on_progress is not None:
                on_progress(data.size * (row + 1) // self.layout.rows, data.size)
        return hashes

    def _sound_checks(self, parity: RandomAccess) -> list[dict[int, tuple[int, ...]]]:
        layout, stream = self.layout, _stream(parity.chunks(self._origin, parity.size))
        checks: list[dict[int, tuple[int, ...]]] = [{} for _ in range(layout.columns)]
        for row in range(layout.parity_rows):
            if stream.read(HEADER_BYTES) != layout.header:
                _extend(self.parity_damage, self._origin + row * layout.row_bytes, HEADER_BYTES)
            for column in range(layout.columns):
                if packet := layout.parse_packet(row, column, stream.read(layout.packet_bytes)):
                    checks[column][row] = packet.checks
                else:
                    offset = self._origin + layout.packet_offset(row, column)
                    _extend(self.parity_damage, offset, layout.packet_bytes)
        return checks

    def _mend(
        self,
        column: int,
        cells: list[bytes],
        rows: list[int],
        checks: dict[int, tuple[int, ...]],
        parity: RandomAccess,
    ) -> bool:
        layout = self.layout
        starts = [self._origin + layout.packet_offset(row, column) for row in checks]
        coded = parity.read_ranges([(start, start + layout.cell_bytes) for start in starts])
        sound = {row: cell for row, cell in enumerate(cells) if row not in rows}
        found = library().decode(
            layout.rows, layout.parity_rows, sound, dict(zip(checks, coded, strict=True))
        )
        hashes = [cell_hash(found.get(row, cell)) for row, cell in enumerate(cells)]
        if any(check_values(hashes, row) != values for row, values in checks.items()):
            return False
        for row, cell in found.items():
            self._places[layout.cell_offset(row, column)] = self._patches.tell()
            self._patches.write(cell)
        return True


class _Mended(RandomAccess):
    def __init__(self, stored: RandomAccess, mending: Mending, size: int) -> None:
        self._stored, self._mending, self.size, self.batch_bytes = stored, mending, size, stored.batch_bytes

    def read(self, start: int, end: int) -> bytes:
        return self.read_ranges([(start, end)])[0]

    def read_ranges(self, ranges: Sequence[tuple[int, int]]) -> list[bytes]:
        inside = [(start, max(min(end, self.size), start)) for start, end in ranges]
        parts = self._stored.read_ranges(inside)
        return [self._mending.patched(*each, part) for each, part in zip(inside, parts, strict=True)]

    def chunks(self, start: int, end: int) -> Generator[bytes, None, None]:
        stream = _stream(self._stored.chunks(start, end := min(end, self.size)))
        for offset in range(start, end, CHUNK_BYTES):
            stop = min(offset + CHUNK_BYTES, end)
            yield self._mending.patched(offset, stop, stream.read(stop - offset))


def _stream(chunks: Iterator[bytes]) -> io.BufferedReader:
    return io.BufferedReader(Chunks(chunks), CHUNK_BYTES)


def _extend(found: list[StoredDamage], offset: int, length: int) -> None:
    if found and found[-1].offset + found[-1].length == offset:
        found[-1] = found[-1]._replace(length=found[-1].length + length)
    else:
        found.append(StoredDamage(offset, length, "mended"))
