"""Divides a damaged LZ4 file into frames and blocks, and finds the next block after damage.

frame = magic, flags, block size, [content size], [dictionary], header checksum, blocks, end
block = length (whose top bit means that the data is stored as it is), data, [checksum]
end   = four zero bytes, [checksum of the content]
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from xxhash import xxh32_intdigest

from rdbkit.compressed._sequences import measure
from rdbkit.damage.decompressed import StoredDamage
from rdbkit.damage.ranges import read_range, start_of_zeros
from rdbkit.io.inputs import Input
from rdbkit.io.lz4_writer import SIZES_BYTES, Sizes, parse_sizes

MAGIC = b"\x04\x22\x4d\x18"
HISTORY_BYTES = 1 << 16

_SKIPPABLE = re.compile(rb"[\x50-\x5f]\x2a\x4d\x18")
_POSSIBLE_LENGTH = re.compile(rb"(?s)(?=(?!\0\0\0)..[\0-\x40][\0\x80])")
_STORED = 1 << 31
_LARGEST_BLOCK = 4 << 20
_USUAL_HEADER_BYTES = 7
_LONGEST_HEADER_BYTES = 19
_TELLING_ZEROS = 32
_SEARCH_BYTES = 64 << 10
_TRIALS_OF_A_FILE = 64


class Format(NamedTuple):
    largest_block: int
    is_linked: bool
    has_block_checksums: bool
    has_content_checksum: bool


class Block(NamedTuple):
    """`offset` and `length` locate the stored data. `size` is the content's size, or None if damaged."""

    offset: int
    length: int
    is_stored: bool
    size: int | None
    is_one: bool = True  # This is False for a damaged range that may have held any number of blocks.
    is_cut: bool = False
    change: tuple[int, int] | None = None  # This is a place in the data, and the byte that belongs there.

    def data_in(self, stored: Input) -> bytes:
        data = read_range(stored, self.offset, self.offset + self.length)
        if self.change is None:
            return data
        place, byte = self.change
        return data[:place] + bytes([byte]) + data[place + 1 :]


@dataclass
class Frame:
    format: Format
    blocks: list[Block] = field(default_factory=list)
    end: int = 0  # The end mark is at this offset, or should be.
    has_end_mark: bool = False
    checksum: int | None = None  # This is whatever stands in the place of the content's checksum.
    sizes: Sizes | None = None

    def size_of(self, block: Block, data: bytes) -> int | None:
        """Returns None if the data is not valid. The block's checksum is not checked."""
        if block.is_stored:
            return len(data)
        return measure(data, HISTORY_BYTES if self.format.is_linked else 0, self.format.largest_block)


class FrameFinder:
    def __init__(self, stored: Input) -> None:
        self._stored, self._size = stored, stored.size or 0
        zeros_start = start_of_zeros(stored, 0, self._size)
        self._written = zeros_start if self._size - zeros_start >= _TELLING_ZEROS else self._size
        self._sizes = parse_sizes(stored.tail()[-SIZES_BYTES:])
        self._frames_end = self._size - SIZES_BYTES if self._sizes else self._size
        # This budget keeps the time linear.
        self._allowance = _TRIALS_OF_A_FILE * max(self._size, _LARGEST_BLOCK)
        self._frame = Frame(Format(_LARGEST_BLOCK, True, False, True))
        self._largest_seen = 0
        # This is damage to the framing. The caller reports damaged blocks.
        self.damage: list[StoredDamage] = []
        self.has_stray_bytes = False

    def could_be_lz4(self) -> bool:
        """Returns whether a file without the magic has some other sign of LZ4, and a valid block."""
        head, tail = self._stored.head, self._stored.tail()
        has_an_ending = tail[-8:-4] == bytes(4) and any(tail[-4:])
        has_a_sign = (
            self._sizes is not None
            or self._stored.name.lower().endswith(".lz4")
            or sum(map(int.__eq__, head, MAGIC)) >= 3
            # A plain dump whose checksum is half zeroed has that ending too, after its own last byte.
            or (has_an_ending and (tail[-9:-8] != b"\xff" or self._ends_with_a_valid_block()))
        )
        return has_a_sign and (self._declared(0) is not None or self._inferred(0) is not None)

    def _ends_with_a_valid_block(self) -> bool:
        frames = FrameFinder(self._stored).frames()
        return any(each.has_end_mark and each.blocks and each.blocks[-1].size is not None for each in frames)

    def frames(self) -> Iterator[Frame]:
        offset = 0
        while offset < self._written:
            if _SKIPPABLE.match(self._read(offset, 4)):
                stop = offset + 8 + self._number(offset + 4)
                if stop > self._size and offset + SIZES_BYTES < self._size:
                    self._note_stray_bytes(offset)
                offset = stop
                continue
            if (start := self._open_frame(offset)) is None:
                self._note_stray_bytes(offset)
                return
            offset = self._read_blocks(start)
            yield self._frame

    def _note_stray_bytes(self, offset: int) -> None:
        """The frame of sizes has no content, so nothing is lost with it."""
        rest = self._size - offset
        has_no_content = offset > 0 and rest == SIZES_BYTES and self._frame.format.has_block_checksums
        self.has_stray_bytes = self.has_stray_bytes or not has_no_content
        self.damage.append(StoredDamage(offset, rest, "skipped"))

    def _open_frame(self, offset: int) -> int | None:
        """Returns the offset of the frame's first block."""
        declared = self._declared(offset)
        if declared is not None:
            self._begin(declared[0])
            if self._read(offset, 4) != MAGIC:
                self.damage.append(StoredDamage(offset, len(MAGIC), "mended"))
            if self._sound_block(declared[1]) or self._is_end(declared[1]):
                return declared[1]
            if self._next_block(declared[1]) is not None:
                return declared[1]
        found = self._inferred(offset)
        if found is not None:
            self.damage.append(StoredDamage(offset, found[1] - offset, "mended"))
        if (found := found or declared) is None:
            return None
        self._begin(found[0])
        return found[1]

    def _begin(self, layout: Format) -> None:
        self._frame, self._largest_seen = Frame(layout), 0

    def _declared(self, offset: int) -> tuple[Format, int] | None:
        """Returns the format and the first block's offset, if the header is valid apart from its magic."""
        header = self._read(offset + len(MAGIC), _LONGEST_HEADER_BYTES).ljust(_LONGEST_HEADER_BYTES, b"\0")
        flags, size_code = header[0], header[1]
        length = 2 + (8 if flags & 0x08 else 0) + (4 if flags & 0x01 else 0)
        is_known = flags & 0xC2 == 0x40 and size_code in (0x40, 0x50, 0x60, 0x70)
        if not is_known or header[length] != xxh32_intdigest(header[:length]) >> 8 & 255:
            return None
        layout = Format(256 << (size_code >> 3), not flags & 0x20, bool(flags & 0x10), bool(flags & 0x04))
        return layout, offset + len(MAGIC) + length + 1

    def _inferred(self, offset: int) -> tuple[Format, int] | None:
        """Works out a lost header from the blocks. The format with the earliest valid block wins."""
        found: list[tuple[int, Format]] = []
        usual_start, starts = offset + _USUAL_HEADER_BYTES, (offset + 7, offset + 15)
        for has_checksums in (True, False):
            has_end_checksum = self._number(self._frames_end - 8) == 0
            has_no_checksum = not has_end_checksum and self._number(self._frames_end - 4) == 0
            self._begin(Format(_LARGEST_BLOCK, True, has_checksums, not has_no_checksum))
            start = next((at for at in starts if self._is_first_block(at)), None)
            if start is None:
                start = self._search(usual_start, found[0][0] if found else self._written)
            if start is not None:
                found.append((start, self._narrowed(start)))
        if not found:
            return None
        start, layout = min(found, key=lambda each: each[0])
        return layout, start if start in starts else usual_start

    def _is_first_block(self, offset: int) -> bool:
        block = self._sound_block(offset)
        return block is not None and self._leads_on(block)

    def _narrowed(self, offset: int) -> Format:
        """The first few blocks show how large the blocks are, and whether they are linked."""
        largest, is_linked = HISTORY_BYTES, False
        for _ in range(4):
            if (block := self._sound_block(offset)) is None or block.size is None:
                break
            while largest < block.size:
                largest *= 4
            data = block.data_in(self._stored)
            is_linked = is_linked or not (block.is_stored or measure(data, 0, largest))
            offset = self._after(block)
        return self._frame.format._replace(largest_block=largest, is_linked=is_linked)

    def _read_blocks(self, offset: int) -> int:
        """Returns the offset after the frame."""
        frame = self._frame
        while not self._is_end(offset):
            if block := self._sound_block(offset):
                frame.blocks.append(block)
                self._largest_seen = max(self._largest_seen, block.size or 0)
                offset = self._after(block)
                if self._stored.on_progress:
                    self._stored.on_progress(offset, self._size)
            elif offset + self._ending_bytes == self._frames_end:
                return self._read_lost_end(offset)
            elif (stop := self._next_block(offset) or self._last_end_mark(offset)) is not None:
                frame.blocks += self._damaged_between(offset, stop)
                offset = stop
            else:
                return self._read_lost_end(offset)
        frame.has_end_mark = True
        return self._close(offset)

    def _close(self, end: int) -> int:
        frame, stop = self._frame, end + self._ending_bytes
        frame.end, frame.sizes = end, parse_sizes(self._read(stop, SIZES_BYTES))
        if frame.format.has_content_checksum and stop <= self._size:
            frame.checksum = self._number(end + 4)
        return stop

    def _read_lost_end(self, offset: int) -> int:
        """Ends a frame in which no valid block follows `offset`, and the end mark is missing."""
        frame = self._frame
        if offset + self._ending_bytes != self._frames_end:
            for block in self._chain(offset):
                if is_cut := self._after(block) > self._written:
                    block = block._replace(length=min(block.length, max(self._written - block.offset, 0)))
                frame.blocks.append(block._replace(is_cut=is_cut))
                offset = self._size if is_cut else self._after(block)
        self._close(offset)
        frame.sizes = frame.sizes or self._sizes
        return self._size

    def _damaged_between(self, start: int, stop: int) -> list[Block]:
        chain = []
        for block in self._chain(start):
            chain.append(block)
            if self._after(block) >= stop:
                break
        length = stop - start - 4 - self._checksum_bytes
        has_its_length = len(chain) == 1 and self._after(chain[0]) == stop
        if not has_its_length and (mended := self._block_with_lost_length(start + 4, length)):
            self.damage.append(StoredDamage(start, 4, "mended"))
            return [mended]
        if chain and self._after(chain[-1]) == stop:
            return chain
        is_stored = bool(chain) and chain[0].is_stored
        return [Block(start + 4, max(length, 0), is_stored, None, is_one=False)]

    def _block_with_lost_length(self, offset: int, length: int) -> Block | None:
        if not 0 < length <= self._frame.format.largest_block:
            return None
        if block := self._checked(Block(offset, length, False, None)):
            return block
        # Any bytes are valid as stored data, so the rest of the length field must agree.
        flips = (self._number(offset - 4) ^ (length | _STORED)).to_bytes(4)
        if self._frame.format.has_block_checksums or flips.count(0) >= 3:
            block = self._checked(Block(offset, length, True, None))
        is_vouched = self._frame.format.has_block_checksums or self._number(offset - 4) & _STORED
        return block if is_vouched or length == self._frame.format.largest_block else None

    def _next_block(self, offset: int) -> int | None:
        """Returns the offset of the first valid block or end mark after a damaged block."""
        stops = map(self._after, self._chain(offset))
        linked = next((at for at in stops if self._is_end(at) or self._sound_block(at)), None)
        return self._search(offset + 4, self._written if linked is None else linked) or linked

    def _search(self, start: int, stop: int) -> int | None:
        for offset in range(start, stop, _SEARCH_BYTES):
            window = self._read(offset, min(_SEARCH_BYTES, stop - offset) + 3)
            for at in (offset + found.start() for found in _POSSIBLE_LENGTH.finditer(window)):
                block = self._block_at(at)
                if block and self._allowance + _TRIALS_OF_A_FILE * at > 0 and self._leads_on(block):
                    self._allowance -= block.length
                    if self._checked(block):
                        return at
        return None

    def _leads_on(self, first: Block) -> bool:
        """Returns whether the chain of lengths from `first` continues for more than a whole block.

        A value can hold an LZ4 file, with valid blocks of its own. Their chain breaks at the next header of a
        real block, which stands in the middle of them.
        """
        layout = self._frame.format
        known = self._largest_seen or (self._sizes.block_bytes if self._sizes else 0)
        guessed = max(2 * first.length, HISTORY_BYTES)
        far = first.offset + min(known or guessed, layout.largest_block)
        for count, block in enumerate(self._chain(first.offset - 4)):
            stop = self._after(block)
            if stop + self._ending_bytes == self._frames_end or self._is_end(stop, is_last=True):
                return True
            is_far = block.offset > far or stop > self._written
            # A length alone says little, so a stored block without a checksum needs more blocks after it.
            needed = 2 if first.is_stored and not layout.has_block_checksums else 1
            if is_far and count >= needed:
                return True
            if count > _TRIALS_OF_A_FILE * 16:
                break
        return False

    def _chain(self, offset: int) -> Iterator[Block]:
        """Yields the blocks that the lengths lead to, whether or not they are valid."""
        while offset < self._written and (block := self._block_at(offset)):
            yield block
            offset = self._after(block)

    def _block_at(self, offset: int) -> Block | None:
        number = self._number(offset)
        length = number & ~_STORED
        is_possible = 0 < length <= self._frame.format.largest_block and offset + 4 <= self._size
        return Block(offset + 4, length, bool(number & _STORED), None) if is_possible else None

    def _sound_block(self, offset: int) -> Block | None:
        block, layout = self._block_at(offset), self._frame.format
        block = block and self._checked(block)
        if block is None or layout.has_block_checksums or block.size == layout.largest_block:
            return block
        # A block whose length has shrunk can still be valid. Only what follows it shows that.
        stop = self._after(block)
        is_last = not self._number(stop) or stop + self._ending_bytes >= self._size
        return block if is_last or self._block_at(stop) else None

    def _checked(self, block: Block) -> Block | None:
        """Returns the block with its size, or None if the block is not valid."""
        data = self._read(block.offset, block.length + self._checksum_bytes)
        data, checksum = data[: block.length], data[block.length :]
        if self._after(block) > self._size:
            return None
        if checksum and xxh32_intdigest(data) != int.from_bytes(checksum, "little"):
            return None
        size = self._frame.size_of(block, data)
        return None if size is None else block._replace(size=size)

    def _is_end(self, offset: int, *, is_last: bool = False) -> bool:
        """A hole is zeros too, so an end mark needs the end of the file or another frame after it."""
        stop = offset + self._ending_bytes
        if stop > self._size or self._number(offset):
            return False
        is_before_sizes = self._frame.format.has_block_checksums and stop + SIZES_BYTES == self._size
        if stop == self._frames_end or is_before_sizes:
            return True
        following = self._read(stop, 4)
        return not is_last and (following == MAGIC or bool(_SKIPPABLE.match(following)))

    def _last_end_mark(self, after: int) -> int | None:
        offset = self._frames_end - self._ending_bytes
        return offset if after < offset < self._written and self._is_end(offset) else None

    @property
    def _checksum_bytes(self) -> int:
        return 4 if self._frame.format.has_block_checksums else 0

    @property
    def _ending_bytes(self) -> int:
        return 8 if self._frame.format.has_content_checksum else 4

    def _after(self, block: Block) -> int:
        return block.offset + block.length + self._checksum_bytes

    def _read(self, offset: int, count: int) -> bytes:
        return read_range(self._stored, offset, offset + count)

    def _number(self, offset: int) -> int:
        return int.from_bytes(self._read(offset, 4), "little")
