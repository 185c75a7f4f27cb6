"""Computes the parity of a file."""

import importlib.util
import io
from collections.abc import Iterator
from functools import partial
from typing import IO, Any

from rdbkit.damage.parity.layout import Layout, Packet
from rdbkit.damage.parity.locating import cell_hash, check_values
from rdbkit.errors import Unsupported
from rdbkit.io.inputs import OnProgress
from rdbkit.io.random_access import RandomAccess
from rdbkit.io.relays import CHUNK_BYTES

MISSING_LIBRARY = "parity needs the package reed-solomon-leopard, which has wheels only up to Python 3.12"

_LIBRARY = "reed_solomon_leopard"
_HELD_BYTES = 16 << 20


def has_library() -> bool:
    return importlib.util.find_spec(_LIBRARY) is not None


def library() -> Any:
    if not has_library():
        raise Unsupported(MISSING_LIBRARY, hint="Install it, or run rdbkit with Python 3.12.")
    return importlib.import_module(_LIBRARY)


def scratch_file() -> IO[bytes]:
    import tempfile

    return tempfile.SpooledTemporaryFile(_HELD_BYTES)


def parity_of(data: RandomAccess, on_progress: OnProgress | None = None) -> Iterator[bytes]:
    """The parity is made by columns and stored by rows, so a large one passes through a temporary file."""
    layout, encode = Layout(data.size), library().encode
    is_large = layout.parity_bytes > _HELD_BYTES
    with scratch_file() if is_large else io.BytesIO() as parity:
        if is_large:
            parity.fileno()  # This moves it to the disk, before a seek could fill the memory.
        for row in range(layout.parity_rows):
            parity.seek(row * layout.row_bytes)
            parity.write(layout.header)
        for column, cells in layout.cells_of(data, range(layout.columns)):
            hashes = [*map(cell_hash, cells)]
            for row, cell in enumerate(encode(cells, layout.parity_rows)):
                parity.seek(layout.packet_offset(row, column))
                parity.write(layout.encode_packet(row, column, Packet(cell, check_values(hashes, row))))
            cells.clear()
            if on_progress is not None:
                on_progress(data.size * (column + 1) // layout.columns, data.size)
        parity.seek(0)
        yield from iter(partial(parity.read, CHUNK_BYTES), b"")
