"""Divides a damaged file into pieces: unbroken runs of deeply valid records, with holes between them."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from rdbkit.damage.command_chains import END_OF_ARGUMENT, Chain
from rdbkit.damage.ranges import Spliced, find_all, read_range
from rdbkit.errors import Error, Truncated
from rdbkit.rdb.dialects import DIALECTS, HEADER_BYTES
from rdbkit.rdb.grammar._cursor import Cursor
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.salvage.probe import Probe

ENDING_BYTES = 9

_BATCH_BYTES = 1 << 20
_SUSPECTS = 3
_SUSPECT_BYTES = 64 << 10  # Garbage never parses as a record this long, so the records beyond it are valid.
_LONGEST_CUT_HEAD = 300
_HEADER = re.compile(rb"(REDIS\d{4}|VALKEY\d{3})[\xfa\xfe]")
_OPENING_BYTES = 64
_SMALLEST_HOLE_BYTES = 512


@dataclass(eq=False)
class Piece:
    start: int
    stop: int
    keys: range
    interludes: list[tuple[int, range]]
    follows_hole: bool
    error: Error | None = None  # This is None if the end opcode is at `stop`.
    error_reach: int = 0  # The walk had read this far when it failed.
    is_nested: bool = False  # The records belong to a dump inside a value.
    ends_file: bool = False
    is_cut: bool = False
    trusted: range = range(0)


@dataclass
class Reject:
    """Describes a record that is as its producer wrote it, but that no server would load."""

    span: range
    error: Error
    record: Record | None


# A dump can be the preamble of an AOF, so the caller supplies the function that follows commands.
CommandsFrom = Callable[[Spliced, int], Chain]


@dataclass
class Survey:
    """If `is_vouched`, the checksum is right."""

    probe: Probe
    commands_from: CommandsFrom
    is_vouched: bool
    pieces: list[Piece] = field(default_factory=list)
    rejects: list[Reject] = field(default_factory=list)

    def __post_init__(self) -> None:
        source = self.probe.source
        self.index = self.probe.new_index(is_wary=not self.is_vouched)
        self.mendable: dict[int, Reject] = {}  # The keys are the keys' numbers in the index.
        self._cursor = Cursor.over_stream(source.section(0, with_progress=True), size=source.size)
        self._cursor.long_strings = []
        self._walker = self.probe.walker(self._cursor, self.index)

    @property
    def orphans(self) -> list[tuple[bytes, range]]:
        """Returns the hashes that are whole, but whose templates are lost."""
        found = sorted((self._walker.orphans or {}).items())
        return [(key, range(start, end)) for start, (key, end) in found]

    @property
    def own_pieces(self) -> list[Piece]:
        return [piece for piece in self.pieces if not piece.is_nested]

    def run(self, *, has_header: bool) -> "Survey":
        start, doubted = HEADER_BYTES if has_header else self.probe.next_chain(0), range(1, 1)
        while start is not None:
            piece = self._follow(start, follows_hole=bool(self.pieces) or not has_header)
            self.probe.skimmer.longest_key = max(self.index.longest_key, self.probe.skimmer.longest_key)
            edge = self.edge_of(piece)
            closes_dump = piece.follows_hole and self._closes_a_dump(piece)
            piece.is_nested = closes_dump or (
                piece.follows_hole and self._continues_a_dump(piece, doubted.start)
            )
            if edge in doubted and not piece.ends_file and (piece.is_nested or self._opens_a_value(start)):
                self.index.truncate(piece.keys.start)  # The piece is part of a value that was already read.
            else:
                self.pieces.append(piece)
                doubted = range(piece.stop if piece.is_nested or self.is_vouched else edge, piece.stop)
            # A wrong length is unlikely to lead to the very last byte.
            if piece.ends_file or piece.stop == self.probe.source.size:
                break
            is_behind = piece.is_nested or self.is_vouched
            search_from = max(piece.stop if is_behind else edge, piece.start) + 1
            goes_on = closes_dump and self.probe.chain_at(piece.stop + ENDING_BYTES)
            start = piece.stop + ENDING_BYTES if goes_on else self.probe.next_chain(search_from)
        self._find_trusted()
        return self

    def refuse_long_strings(self) -> None:
        """Refuses a string that really is past the limit. A damaged length leads to no record."""
        for offset in self._cursor.long_strings or ():
            for piece, following in pairwise([*self.own_pieces, None]):
                assert piece is not None
                place = bisect_right(piece.keys, offset, key=lambda number: self.index.span(number).stop)
                if place == len(piece.keys) or offset not in (span := self.index.span(piece.keys[place])):
                    continue
                leads_on = place + 1 < len(piece.keys) or piece.ends_file or piece.is_cut
                if leads_on and (following is None or following.start >= span.stop):
                    self.probe.apply_limit(span.start)

    def before(self, number: int, first: int) -> int:
        """Returns the number of the first suspect key before the key `number`."""
        lowest, size = max(number - _SUSPECTS, first), 0
        while number > lowest and size < _SUSPECT_BYTES:
            number -= 1
            size += len(self.index.span(number))
        return number

    def after(self, number: int, stop: int) -> int:
        """Returns the number of the first trusted key from the key `number` on."""
        highest, size = min(number + _SUSPECTS, stop), 0
        while number < highest and size < _SUSPECT_BYTES:
            size += len(self.index.span(number))
            number += 1
        return number

    def _follow(self, start: int, *, follows_hole: bool) -> Piece:
        index, first, offset = self.index, len(self.index), start
        index.interludes.clear()
        while True:
            index.resume(offset)
            stop, error = self._walk_from(offset)
            if index.reached < stop:
                index.interludes.append((len(index), range(index.reached, stop)))
            if error is None or not self.is_vouched or (end := self._step_over(stop, error)) is None:
                break
            offset = end
        interludes = [each for each in index.interludes if each[1].stop <= stop]
        piece = Piece(start, stop, range(first, len(index)), interludes, follows_hole, error)
        piece.error_reach, piece.ends_file = self._cursor.offset, error is None and self.probe.is_end(stop)
        return piece

    def _walk_from(self, offset: int) -> tuple[int, Error | None]:
        index = self.index
        self._walker.jump(offset, 0)
        goes_on = True
        while goes_on:
            index.bulky.clear()
            try:
                goes_on, error = self._walker.advance(_BATCH_BYTES), None
            except Error as failure:
                goes_on, error = False, failure
            for number in index.bulky:
                if self.probe.swallows_records(span := index.span(number)):
                    index.truncate(number)
                    index.resume(span.start)
                    return span.start, Error("a record has swallowed others")
        return self._walker.record_offset, error

    def _step_over(self, start: int, error: Error) -> int | None:
        record, end = self.probe.record_at(start) or (None, None)
        if end is None and self._cursor.offset > start and self.probe.chain_at(self._cursor.offset):
            end = self._cursor.offset
        if end is not None:
            reject = Reject(range(start, end), error, record if isinstance(record, Record) else None)
            self.rejects.append(reject)
            # An empty interlude separates the keys around the rejected record.
            self.index.interludes.append((len(self.index), range(start, start)))
            if reject.record is not None:
                self.mendable[len(self.index)] = reject
                self.index.resume(start)
                self.index.add(reject.record.key, start, end)
        return end

    def edge_of(self, piece: Piece) -> int:
        """Returns the offset at which the piece's last suspect keys begin."""
        number = self.before(piece.keys.stop, piece.keys.start)
        return piece.start if number == piece.keys.start else self.index.span(number).start

    def _opens_a_value(self, offset: int) -> bool:
        """Records that a wrong length has swallowed come only after the hole."""
        keys = self.pieces[-1].keys[-_SUSPECTS:]
        return any(0 < offset - self.index.span(number).start < _SMALLEST_HOLE_BYTES for number in keys)

    def _closes_a_dump(self, piece: Piece) -> bool:
        """Returns whether real records follow the piece's checksum, unless it copies the file's end."""
        source, end = self.probe.source, piece.stop + ENDING_BYTES
        if piece.error is not None or piece.ends_file:
            return False
        if END_OF_ARGUMENT.match(read_range(source, end, end + 3)):  # The dump is a value in a command.
            return True
        if self.probe.chain_at(end) is None:
            return False
        is_own = read_range(source, piece.stop, end) == read_range(
            source, source.size - ENDING_BYTES, source.size
        )
        return not is_own

    def _continues_a_dump(self, piece: Piece, start: int) -> bool:
        """Returns whether records lead to the piece from a header in the hole, other than the file's own."""
        source = self.probe.source
        own_opening = source.head[:_OPENING_BYTES] if _HEADER.match(source.head) else None
        for magic in (dialect.magic + b"0" for dialect in DIALECTS):
            for at in find_all(source, magic, start, piece.start):
                opening = read_range(source, at, at + _OPENING_BYTES)
                is_other = _HEADER.match(opening) and opening != own_opening
                if is_other and self.probe.trial(at + HEADER_BYTES, piece.start).end == piece.start:
                    return True
        return False

    def _is_false_end(self, last: Piece, before: Piece) -> bool:
        """A listpack ends in the byte that ends a file, and can lie just before a cut."""
        is_short = last.stop + ENDING_BYTES > self.probe.source.size
        has_key = before.error is not None and before.error.key is not None
        return (
            not last.keys
            and self.claims_past_the_end(before)
            and (is_short or has_key or last.start < before.stop)
        )

    def _find_trusted(self) -> None:
        if len(self.pieces) > 1 and self._is_false_end(self.pieces[-1], self.pieces[-2]):
            self.pieces.pop()
        for piece, following in pairwise([*self.own_pieces, None]):
            assert piece is not None
            first, stop = piece.keys.start, piece.keys.stop
            while following and stop > first and self.index.span(stop - 1).stop > following.start:
                stop -= 1
            piece.is_cut = following is None and self.claims_past_the_end(piece)
            is_sure = piece.ends_file or piece.is_cut or self.is_vouched or self._fails_deep_inside(piece)
            stop = stop if is_sure and stop == piece.keys.stop else self.before(stop, first)
            piece.trusted = range(self.after(first, stop) if piece.follows_hole else first, stop)

    def claims_past_the_end(self, piece: Piece) -> bool:
        """Garbage can also claim a length past the end, but seldom after a readable key."""
        if not isinstance(piece.error, Truncated):
            return False
        is_short = self.probe.source.size - piece.stop <= _LONGEST_CUT_HEAD
        return is_short or len(piece.error.key or b"") in range(1, self.probe.skimmer.longest_key + 1)

    def _fails_deep_inside(self, piece: Piece) -> bool:
        """Returns whether the error is in a collection whose many valid elements confirm its start."""
        head = self.probe.head_at(piece.stop) if piece.error_reach - piece.stop > _SUSPECT_BYTES else None
        return head is not None and head[1].type != "string" and not self.is_vouched
