"""Reads one RDB from its header to its checksum."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeAlias

from rdbkit.errors import BadArgument, BadChecksum, Damaged, Error, Truncated
from rdbkit.io.cores import allowed_jobs
from rdbkit.io.inputs import Input, copied
from rdbkit.kernels._filter import KeyFilter
from rdbkit.kernels.crc64 import crc64
from rdbkit.rdb.dialects import (
    DRAGONFLY,
    FIRST_CHECKSUM_VERSION,
    HEADER_BYTES,
    UNIVERSAL_DIALECT,
    TooNew,
    Unreadable,
)
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.grammar._visitor import Visitor
from rdbkit.rdb.grammar._walk import Walker
from rdbkit.rdb.read._records import CheckingCollector, Collector, Record
from rdbkit.rdb.read.diagnosis import explain, parse_header
from rdbkit.rdb.read.facts import Facts, Rendering
from rdbkit.rdb.read.lookahead import READ_BYTES, Lookahead
from rdbkit.values import Extra

Batch: TypeAlias = list[Record | Extra]

MARKER_BYTES = 40
MARKER = re.compile(rb"[0-9a-f]{%d}\Z" % MARKER_BYTES)  # This marker ends a diskless sync.

PAGE_BYTES = 4096  # Dragonfly fills the last page of a file with whatever its buffer held.
SHARD_FIELDS = frozenset({b"shard-count", b"shard-id"})

UNSHARED_BYTES = 1 << 20  # A smaller dump is not worth a thread.

_BATCH_BYTES = 64 << 10
_FINDER_BYTES = 8 << 10
_AUX_OPCODE = b"\xfa"


class Reader:
    """Makes one pass. The facts are complete, and the file is known to be whole, only when the pass ends."""

    def __init__(
        self, source: Input, *, rendering: Rendering | None = None, is_preamble: bool = False
    ) -> None:
        self.source, self._is_preamble = source, is_preamble
        try:
            dialect, version = parse_header(source.head, source.tail())
        except Error as error:
            raise self._located(error) from None
        if rendering is not None and rendering.format == "jsonl":
            dialect = UNIVERSAL_DIALECT
        self.facts = Facts(
            dialect, version, has_frame_checksum=source.has_frame_checksum, rendering=rendering
        )
        if rendering is not None and not rendering.is_known_whole:
            self.facts.uncarried.lose("uncounted_shards", None)
        if dialect is DRAGONFLY:
            self._refuse_part_of_set(self.opening_facts())

    def again(self) -> "Reader":
        """Returns a reader for another pass. The source must not be a pipe."""
        reader = Reader(self.source.reopened(), rendering=self.facts.rendering)
        # A pass cannot find out what the replay of an AOF left out.
        if self.facts.rendering is not None and self.facts.rendering.format == "aof":
            reader.facts.uncarried = self.facts.uncarried
        return reader

    @contextmanager
    def rereadable(self) -> Iterator["Reader"]:
        """Call this before the pass. A pipe or a compressed file is copied to a temporary file."""
        if self.source.size is not None:
            yield self
            return
        with copied(self.source) as copy:
            yield Reader(copy, rendering=self.facts.rendering, is_preamble=self._is_preamble)

    def opening_facts(self) -> Facts:
        """Returns what the aux fields at the start of the file say, without beginning the pass."""
        facts = Facts(self.facts.dialect, self.facts.version, rendering=self.facts.rendering)
        cursor = Cursor.over_bytes(self.source.head)
        cursor.read_up_to(HEADER_BYTES)
        walker = Walker(cursor, facts.dialect, facts, Visitor())
        with suppress(Error):  # The pass will meet the error again, and report it.
            while cursor.peek(1) == _AUX_OPCODE:
                walker.advance(1)
        return facts

    def visit(self, visitor: Visitor, selection: KeyFilter | None = None) -> Facts:
        for _ in self._walk(visitor, selection):
            pass
        return self.facts

    def batches(self, selection: KeyFilter | None = None, *, checked: bool = False) -> Iterator[Batch]:
        is_replayed = self.facts.rendering is not None and self.facts.rendering.format == "aof"
        collector = CheckingCollector(checks_keys=not is_replayed) if checked else Collector()
        try:
            for _ in self._walk(collector, selection):
                batch, collector.batch = collector.batch, []
                yield batch
        except Error:
            # How many records came before the fault would otherwise depend on the number of jobs.
            if len(self.source.head) >= UNSHARED_BYTES:
                yield collector.batch
            raise

    def key_finder(self) -> Callable[[int, int], Record]:
        """Returns a function that rereads a key from its offset and database. This fails on a pipe.

        Call that function after the pass, which finds the templates of hashes.
        """
        revisit = self.key_revisitor(collector := Collector())

        def find(offset: int, db: int) -> Record:
            revisit(offset, db)
            if not collector.batch or not isinstance(record := collector.batch.pop(), Record):
                raise Damaged(
                    "the file changed while it was being read", path=self.source.name, offset=offset
                )
            return record

        return find

    def key_revisitor(self, visitor: Visitor) -> Callable[[int, int], None]:
        """Is like `key_finder`, but its function shows the key to a visitor."""
        facts = self.facts.blank()
        cursor = Cursor.over_stream(self.source.section(0), size=self.source.size, window_bytes=_FINDER_BYTES)
        walker = Walker(cursor, facts.dialect, facts, visitor)

        def revisit(offset: int, db: int) -> None:
            walker.jump(offset, db)
            walker.advance(1)

        return revisit

    def rest_has_right_checksum(self) -> bool:
        """After a pass has failed, reads on to the end of the input, without looking at the records."""
        cursor = self._cursor
        while len(ahead := cursor.peek(_BATCH_BYTES)) > MARKER_BYTES:
            cursor.read_up_to(len(ahead) - MARKER_BYTES)
        if not MARKER.match(ahead):
            cursor.read_up_to(MARKER_BYTES)
        # The CRC of bytes that end with their own CRC is zero, and padding with zeros keeps it so.
        if is_right := cursor.checksum() == 0:
            self.facts.size = cursor.offset
        return is_right

    def _walk(self, visitor: Visitor, selection: KeyFilter | None) -> Iterator[None]:
        ahead = Lookahead(self.source)
        self._cursor = cursor = Cursor.over_stream(
            ahead, size=self.source.size, crc_of=crc64, window_bytes=READ_BYTES
        )
        walker = Walker(cursor, self.facts.dialect, self.facts, visitor, selection)
        try:
            cursor.read_up_to(HEADER_BYTES)
            jobs = allowed_jobs() if len(self.source.head) >= UNSHARED_BYTES else 1
            yield from _walk_records(walker, cursor, ahead, visitor, jobs)
            visitor.finish()
            self._read_ending(cursor)
        except Error as error:
            if error.path is not None:
                raise
            self._refuse_part_of_set(self.facts)
            if isinstance(error, Unreadable) and self._is_only_damaged(error):
                error = Damaged("there is a byte that begins no known kind of record", offset=error.offset)
            if isinstance(error, Damaged) and self._is_only_too_new(error):
                problem = f"a record cannot be read, although the checksum is right: {error.cause}"
                key, error = error.key, self._too_new(problem, error.offset)
                error.key = key
            elif isinstance(error, Damaged):
                error = explain(error, self.source.head, ahead.tail())
            raise self._located(error) from None
        self._refuse_part_of_set(self.facts)
        yield

    def _refuse_part_of_set(self, facts: Facts) -> None:
        if facts.dialect is DRAGONFLY and SHARD_FIELDS & facts.aux.keys():
            hint = "Keep the files of the set together under their own names, and name any one of them."
            cause = "this is one file of a set of Dragonfly's .dfs files, and cannot be read alone"
            raise BadArgument(cause, path=self.source.name, hint=hint)

    def _is_only_damaged(self, error: Unreadable) -> bool:
        """Damage can produce the same byte. The checksum tells, or else whether a key's name follows."""
        if self._is_preamble or self.rest_has_right_checksum():
            return False
        if self.facts.dialect is DRAGONFLY or self.source.tail().endswith(bytes(8)):
            return not is_likely_real(error)
        return True

    def _is_only_too_new(self, error: Damaged) -> bool:
        """A newer version may have changed what a known kind of record holds."""
        if not self.facts.is_newer or self.facts.size or isinstance(error, BadChecksum):
            return False
        return self.rest_has_right_checksum()

    def _too_new(self, problem: str, offset: int | None) -> TooNew:
        return self.facts.dialect.too_new(self.facts.version, problem, offset)

    def _located(self, error: Error) -> Error:
        error.path = self.source.name
        if isinstance(error, Damaged) and error.hint in (Damaged.hint, Truncated.hint):
            tool = "aoftool" if self._is_preamble else "rdbtool"
            error.hint = f"{error.hint} `{tool} repair` recovers what it still holds."
        return error

    def _read_ending(self, cursor: Cursor) -> None:
        if self.facts.version >= FIRST_CHECKSUM_VERSION:
            self.facts.checksum = _read_checksum(cursor)
        if self.facts.is_newer and not self.facts.has_checksum:
            raise self._too_new("no checksum shows that it was read correctly", cursor.offset - 8)
        self.facts.size = cursor.offset
        rest = b"" if self._is_preamble else cursor.peek(MARKER_BYTES + 1)
        if MARKER.match(rest):
            self.facts.has_replication_marker = True
        elif self.facts.dialect is DRAGONFLY and is_only_padding_left(cursor):
            return
        elif rest and not (self.facts.checksum and _has_only_zeros_left(cursor)):
            raise self._trailing_bytes(rest)

    def _trailing_bytes(self, rest: bytes) -> Damaged:
        facts = self.facts
        if re.match(rb"\*\d+\r\n|#TS:", rest):
            return Damaged(
                "commands follow the end of the RDB: this is an append-only file with an RDB preamble",
                offset=facts.size,
                hint=f"`aoftool` reads it. `head -c {facts.size}` gives the snapshot without them.",
            )
        if facts.version < FIRST_CHECKSUM_VERSION and len(rest) in (8, MARKER_BYTES + 1):
            return Damaged(
                f"bytes that could be a checksum follow the end, but version {facts.version} has none: "
                "the version in the header is probably damaged",
                offset=facts.size,
            )
        amount = f"{len(rest)}" if len(rest) <= MARKER_BYTES else f"more than {MARKER_BYTES}"
        return Damaged(
            f"{amount} unexpected {'byte follows' if len(rest) == 1 else 'bytes follow'} the end of the RDB",
            offset=facts.size,
            hint=f"The checksum before them is right, so `head -c {facts.size}` gives a sound file."
            if facts.checksum is not None
            else None,
        )


def _walk_records(
    walker: Walker, cursor: Cursor, ahead: Lookahead, visitor: Visitor, jobs: int
) -> Iterator[None]:
    if jobs > 1 and visitor.helper() is not None:
        from rdbkit.rdb.read.pipeline import Pipeline

        yield from Pipeline(walker, cursor, ahead, visitor, jobs).walk(_BATCH_BYTES)
    else:
        while walker.advance(_BATCH_BYTES):
            yield


def is_likely_real(error: Unreadable) -> bool:
    """Garbage seldom has a printable key after a type byte. An opcode gives no such clue."""
    return error.cause.startswith("opcode") or (error.key or b"\0").decode(errors="replace").isprintable()


def is_only_padding_left(cursor: Cursor) -> bool:
    return len(cursor.peek(PAGE_BYTES)) == -cursor.offset % PAGE_BYTES


def _has_only_zeros_left(cursor: Cursor) -> bool:
    """An export from block storage is padded to a whole block."""
    while block := cursor.read_up_to(_BATCH_BYTES):
        if block.count(0) < len(block):
            return False
    return True


def _read_checksum(cursor: Cursor) -> int | None:
    offset, computed = cursor.offset, cursor.checksum()
    trailer = cursor.read_up_to(8)
    if len(trailer) < 8:
        raise Truncated("the data ends before its checksum does", offset=cursor.offset)
    stored = int.from_bytes(trailer, "little")
    if stored and stored != computed:
        raise BadChecksum(
            f"wrong checksum: the file says {stored:016x}, but its bytes give {computed:016x}", offset=offset
        )
    return stored or None
