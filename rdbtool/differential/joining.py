"""Reads a differential backup and its full backup as one RDB."""

import io
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from typing import cast

from rdbkit.errors import Damaged
from rdbkit.io.inputs import Chunks, Input
from rdbkit.io.relays import CHUNK_BYTES, Write, pulled_from
from rdbkit.kernels._buffer import Sink
from rdbkit.kernels.crc64 import with_checksum
from rdbkit.rdb.grammar._pack import pack_length
from rdbkit.rdb.read.reader import Reader
from rdbtool.differential._keeper import Keeper
from rdbtool.differential.frames import KEPT_COUNTS, Base, Kind, read_frames


@contextmanager
def joined(source: Input, open_base: Callable[[Base], AbstractContextManager[Input]]) -> Iterator[Input]:
    base, frames = read_frames(source)
    with (
        open_base(base) as full,
        closing(pulled_from(partial(_write_whole, frames, full, source.name))) as chunks,
    ):
        yield Input(cast(io.BufferedIOBase, Chunks(with_checksum(chunks))), source.name)


def _write_whole(frames: Iterator[tuple[int, bytes]], full: Input, name: str, write: Write) -> None:
    out, has_kept = Sink(write, CHUNK_BYTES), False
    for kind, payload in frames:
        if kind == Kind.BYTES:
            out.write(payload)
        elif kind == Kind.KEPT and not has_kept and len(payload) > KEPT_COUNTS.size:
            met, copied, db = KEPT_COUNTS.unpack_from(payload)
            Reader(full).visit(keeper := Keeper(out, payload[KEPT_COUNTS.size :]))
            if (keeper.met, keeper.copied) != (met, copied):
                raise Damaged(f"{full.name} is not the backup that this one was made from", path=name)
            out.write(b"\xfe" + pack_length(db) if copied else b"")
            has_kept = True
        else:
            raise Damaged("the differential backup has a frame that does not belong there", path=name)
    if not has_kept:
        raise Damaged("the differential backup does not say which keys it keeps", path=name)
    out.drain()
