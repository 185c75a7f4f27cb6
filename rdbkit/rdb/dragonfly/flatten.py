"""Turns one `.dfs` file into plain records. It has two kinds of record that hold other records.

    compressed run  201 (Zstandard) or 202 (LZ4), a length, and one frame
    piece           224, u32 ID, u32 size, and bytes. The pieces with one ID are together one key.

Nothing marks the last piece of a key, so the pieces wait in a temporary file until the end.
"""

import io
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import chain
from typing import IO, cast

from rdbkit.errors import Damaged, Error, Truncated
from rdbkit.io.compression import codec_of_content
from rdbkit.io.inputs import Chunks, Input, Section, decompressed, file_section
from rdbkit.rdb.dialects import DRAGONFLY_SHARD, VALUE_PIECE, ZSTD_RECORDS
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._pack import pack_length
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read.facts import Facts
from rdbkit.rdb.read.reader import is_only_padding_left
from rdbkit.scratch import scratch_file

_END = b"\xff"
_CHUNK_BYTES = 1 << 20
_PIECE_HEADER = struct.Struct("<II")
_DEEPEST = 2  # The pieces of a key can be in a compressed run, and can begin with one.

_Opener = Callable[[int], Section]  # This reads from an offset on.


@dataclass
class _Pieces:
    db: int
    offset: int  # The first piece is here in the `.dfs` file.
    extents: list[range] = field(default_factory=list)


def select_record(db: int) -> bytes:
    return b"\xfe" + pack_length(db)


def plain_records(source: Input, start: int) -> Iterator[bytes]:
    """Yields the records from the offset `start` on, without the end. `source` must have a size."""
    try:
        with ExitStack() as stack:
            yield from _Flattener(source, stack).records(start)
    except Error as error:
        error.path = source.name
        raise


class _Flattener:
    def __init__(self, source: Input, stack: ExitStack) -> None:
        self._source, self._stack = source, stack
        self._facts = Facts(DRAGONFLY_SHARD, DRAGONFLY_SHARD.versions[0])
        self._waiting: dict[int, _Pieces] = {}
        self._db = self._offset = 0

    @cached_property
    def _pieces_file(self) -> IO[bytes]:
        return self._stack.enter_context(scratch_file())

    def records(self, start: int) -> Iterator[bytes]:
        source = self._source
        yield select_record(0)
        cursor = Cursor.over_stream(source.section(start, with_progress=True), size=source.size, offset=start)
        yield from self._run(cursor, source.section, depth=0)
        if len(cursor.read_up_to(8)) < 8:
            raise Truncated("the file is cut short, inside its ending", offset=cursor.offset)
        if cursor.peek(1) and not is_only_padding_left(cursor):
            raise Damaged("unexpected bytes follow the end of the records", offset=cursor.offset)
        for pieces in self._waiting.values():
            self._db, self._offset = pieces.db, pieces.offset
            yield select_record(pieces.db)
            self._pieces_file.flush()
            reading = partial(file_section, self._pieces_file)
            chunks = (chunk for each in pieces.extents for chunk in _chunks(reading(each.start), len(each)))
            yield from self._inner(
                chunks, "the pieces of a large value", depth=_DEEPEST - 1, takes_pieces=False
            )

    def _run(
        self, cursor: Cursor, reading: _Opener, *, depth: int, takes_pieces: bool = True
    ) -> Iterator[bytes]:
        """Yields the records up to the end opcode, and leaves the cursor after that opcode."""
        walker = Walker(cursor, DRAGONFLY_SHARD, self._facts, Visitor(), db=self._db)
        while True:
            start, goes_on = cursor.offset, walker.advance(_CHUNK_BYTES)
            yield from _chunks(reading(start), cursor.offset - (not goes_on) - start)
            self._db = walker.db
            if goes_on:
                continue
            at = cursor.offset - 1
            if walker.record_offset != at:
                raise Damaged("a key's expiry time or flags are not followed by the key", offset=at)
            if (code := reading(at).read(1)) == _END:
                return
            self._offset = self._offset if depth else at
            if code == bytes([VALUE_PIECE]) and takes_pieces:
                self._keep_piece(cursor)
            elif code != bytes([VALUE_PIECE]) and depth < _DEEPEST:
                frame = _decompressed(cursor, is_zstd=code == bytes([ZSTD_RECORDS]), offset=self._offset)
                yield from self._inner(frame, "a compressed run", depth=depth + 1, takes_pieces=takes_pieces)
                walker.jump(cursor.offset, self._db)
            else:
                raise Damaged("records are nested too deeply", offset=at)

    def _inner(
        self, chunks: Iterator[bytes], what: str, *, depth: int, takes_pieces: bool
    ) -> Iterator[bytes]:
        """Yields the records in those bytes, which must end where a record ends."""
        with _held(chunks) as (reading, size):
            cursor = Cursor.over_stream(reading(0), size=size, window_bytes=min(size, _CHUNK_BYTES))
            try:
                yield from self._run(cursor, reading, depth=depth, takes_pieces=takes_pieces)
                if cursor.offset != size:
                    raise Damaged("there is an end opcode among the records")
            except Error as error:
                if isinstance(error, Truncated):  # The file itself may well be whole.
                    error = Damaged(error.cause, key=error.key)
                error.cause, error.offset = f"in {what}, {error.cause}", self._offset
                raise error from None

    def _keep_piece(self, cursor: Cursor) -> None:
        number, size = _PIECE_HEADER.unpack(b"".join(_chunks_at(cursor, _PIECE_HEADER.size)))
        if not (number and size):
            raise Damaged("a piece of a large value has no ID or no bytes", offset=self._offset)
        start = self._pieces_file.tell()
        self._pieces_file.writelines(_chunks_at(cursor, size))
        pieces = self._waiting.setdefault(number, _Pieces(self._db, self._offset))
        pieces.extents.append(range(start, start + size))


@contextmanager
def _held(chunks: Iterator[bytes]) -> Iterator[tuple[_Opener, int]]:
    """Keeps the bytes and an end opcode where they can be read twice. Large ones go to a temporary file."""
    data = b""
    for chunk in chunks:
        if len(data := data + chunk) > 4 * _CHUNK_BYTES:
            with scratch_file() as file:
                file.writelines(chain([data], chunks, [_END]))
                file.flush()
                yield partial(file_section, file), file.tell()
            return
    view = memoryview(data + _END)

    def read_at(buffer: memoryview, offset: int) -> int:
        part = view[offset : offset + len(buffer)]
        buffer[: len(part)] = part
        return len(part)

    yield partial(Section, read_at), len(view)


def _decompressed(cursor: Cursor, *, is_zstd: bool, offset: int) -> Iterator[bytes]:
    frame = io.BufferedReader(Chunks(_chunks_at(cursor, cursor.read_size())))
    codec = codec_of_content(frame.peek(4))
    if codec is None or codec.name != ("zstd" if is_zstd else "lz4"):
        raise Damaged("a compressed run of records does not begin as a frame does", offset=offset)
    with codec.reader(cast(io.BufferedIOBase, frame)) as plain:
        yield from decompressed(plain, codec, offset)


def _chunks_at(cursor: Cursor, size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := cursor.read_up_to(min(size, _CHUNK_BYTES))):
            raise Truncated("the data ends too soon", offset=cursor.offset)
        size -= len(chunk)
        yield chunk


def _chunks(section: Section, size: int) -> Iterator[bytes]:
    while size:
        if not (chunk := section.read(min(size, _CHUNK_BYTES))):
            raise Truncated("the file changed while it was being read")
        size -= len(chunk)
        yield chunk
