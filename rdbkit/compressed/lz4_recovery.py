"""Recovers the content of an LZ4 file. It repairs damage that a checksum can locate, and skips the rest."""

import io
from itertools import pairwise
from typing import BinaryIO, cast

from xxhash import xxh32_intdigest

from rdbkit.compressed.first_fault import Fault, first_fault
from rdbkit.compressed.lz4_content import Decoded, decode_frame, usual_size, zeros
from rdbkit.compressed.lz4_flips import FlipSearch
from rdbkit.compressed.lz4_frames import Block, Frame, FrameFinder
from rdbkit.compressed.xxh32_repair import byte_changes, differ_in_one_byte
from rdbkit.damage.decompressed import Check, Recovery, StoredDamage
from rdbkit.damage.ranges import read_range
from rdbkit.io.inputs import Input

_ODDS_OF_A_LIKE_CHECKSUM = 4 * 255 / 2**32
_WORST_FIRST = (Check.FAILED, Check.CUT, Check.ABSENT, Check.PASSED)


def recover_lz4(stored: Input, content: BinaryIO) -> Recovery:
    """Writes the content, with zeros in the place of what cannot be decoded."""
    finder, recovery = FrameFinder(stored), Recovery()
    frames, unchecked = list(finder.frames()), list[range]()
    for frame in frames:
        unchecked += _FrameRecovery(stored, frame, content, recovery).run(is_alone=len(frames) == 1)
    if not any(frame.format.is_linked and not frame.format.has_block_checksums for frame in frames):
        recovery.independent_blocks = unchecked
    recovery.stored_damage = sorted([*recovery.stored_damage, *finder.damage])
    if finder.has_stray_bytes:
        recovery.is_measured = False
        recovery.warnings.append(
            "The file was read only as far as it decompresses: the rest is not lz4 data."
        )
    for span in recovery.unreadable:
        content.seek(span.start)
        content.writelines(zeros(len(span)))
    return recovery


class _FrameRecovery:
    def __init__(self, stored: Input, frame: Frame, content: BinaryIO, recovery: Recovery) -> None:
        self._stored, self._frame, self._content, self._recovery = stored, frame, content, recovery
        self._start, self._found = content.tell(), list(frame.blocks)

    def run(self, *, is_alone: bool) -> list[range]:
        """Returns the content ranges of the compressed blocks that no checksum confirms."""
        frame = self._frame
        if frame.format.has_block_checksums:
            decoded, check = self._with_block_checksums(), Check.PASSED
        else:
            decoded, check = self._without_block_checksums(is_alone=is_alone)
        self._report(decoded, check)
        spans = zip(frame.blocks, pairwise(decoded.offsets), strict=True)
        return [] if check is Check.PASSED else [range(*span) for block, span in spans if not block.is_stored]

    def _decode(self) -> Decoded:
        self._content.truncate(self._content.seek(self._start))
        decoded = decode_frame(self._stored, self._frame, self._content)
        self._content.flush()
        if self._is_vouched(decoded):
            decoded.is_measured = True
        return decoded

    def _is_vouched(self, decoded: Decoded) -> bool:
        """If a checksum is wrong in only one byte, the damage is in the checksum itself."""
        checksum = self._frame.checksum
        if checksum is None or any(block.size is None for block in self._frame.blocks):
            return False
        return decoded.checksum == checksum or differ_in_one_byte(decoded.checksum, checksum)

    def _with_block_checksums(self) -> Decoded:
        frame = self._frame
        if all(block.size is not None for block in frame.blocks) and self._is_vouched(
            decoded := self._decode()
        ):
            return decoded
        frame.blocks[:] = map(self._with_right_flag, frame.blocks)
        mends = {n: self._mended(block) for n, block in enumerate(frame.blocks) if block.size is None}
        if all(block.size is not None for block, _ in mends.values()):
            for number, (block, _) in mends.items():
                frame.blocks[number] = block
            decoded = self._decode()
            if self._is_vouched(decoded):
                return decoded
            if not mends:
                decoded.is_measured = decoded.is_measured and (frame.checksum is None or bool(frame.sizes))
                return decoded
        for number, (block, is_likely) in mends.items():
            frame.blocks[number] = block if is_likely else self._found[number]
            if is_likely:
                self._recovery.false_fix_odds += 8 * block.length / 2**32
        return self._decode()

    def _mended(self, block: Block) -> tuple[Block, bool]:
        """Returns the best guess at a block, and whether it is likely even without the content's checksum."""
        if block.is_cut or not block.is_one:
            return block, False
        data, end = block.data_in(self._stored), block.offset + block.length
        checksum = int.from_bytes(read_range(self._stored, end, end + 4), "little")
        as_it_is = block._replace(size=self._frame.size_of(block, data))
        # The checksum does not cover the bit that marks a block as stored.
        if xxh32_intdigest(data) == checksum:
            return block._replace(is_stored=True, size=len(data)), True
        if differ_in_one_byte(xxh32_intdigest(data), checksum):
            return as_it_is, as_it_is.size is not None
        guesses = []
        for place, byte in byte_changes(data, checksum):
            changed = block._replace(change=(place, byte))
            if size := self._frame.size_of(block, changed.data_in(self._stored)):
                guesses.append((changed._replace(size=size), (data[place] ^ byte).bit_count() == 1))
        return max(guesses, key=lambda each: each[1], default=(as_it_is, False))

    def _without_block_checksums(self, *, is_alone: bool) -> tuple[Decoded, Check]:
        frame, decoded = self._frame, self._decode()
        if self._is_vouched(decoded):
            return decoded, Check.PASSED
        is_whole = frame.has_end_mark and not decoded.unreadable
        if is_whole and frame.checksum is None and not (is_alone and self._first_fault()):
            return decoded, Check.ABSENT
        if self._mark_wrong_sizes() and self._is_vouched(decoded := self._decode()):
            return decoded, Check.PASSED
        if is_alone and frame.has_end_mark and frame.blocks and sum(not b.size for b in frame.blocks) <= 1:
            fault = self._first_fault() or Fault()
            if flip := FlipSearch(self._stored, frame, self._as_input(), decoded.offsets, fault).run():
                frame.blocks[flip.number] = flip.block
                self._recovery.false_fix_odds += flip.odds
                return self._decode(), Check.ABSENT if frame.checksum is None else Check.PASSED
        if decoded.unreadable or not frame.has_end_mark:
            return decoded, Check.CUT
        return decoded, Check.ABSENT if frame.checksum is None else Check.FAILED

    def _mark_wrong_sizes(self) -> bool:
        """A changed length can leave a block valid, but with the wrong amount of content."""
        blocks, usual = self._frame.blocks, usual_size(self._frame)
        wrong = [n for n, block in enumerate(blocks[:-1]) if usual and block.size not in (None, usual)]
        for number in wrong:
            block = self._with_right_flag(blocks[number])
            blocks[number] = block if block.size == usual else block._replace(size=None)
        return bool(wrong)

    def _with_right_flag(self, block: Block) -> Block:
        """If a block is marked as stored but is valid compressed data, that mark was flipped."""
        if not block.is_stored or block.size is None:
            return block
        compressed = block._replace(is_stored=False)
        size = self._frame.size_of(compressed, block.data_in(self._stored))
        return compressed._replace(size=size) if size and size > block.length else block

    def _as_input(self) -> Input:
        self._content.seek(0)
        return Input(cast(io.BufferedIOBase, self._content), self._stored.name)

    def _first_fault(self) -> Fault | None:
        return first_fault(self._as_input())

    def _report(self, decoded: Decoded, check: Check) -> None:
        frame, recovery, size = self._frame, self._recovery, self._stored.size or 0
        for found, block in zip(self._found, frame.blocks, strict=True):
            if block.size is None:
                recovery.stored_damage.append(StoredDamage(block.offset, block.length, "skipped"))
            elif block.change is not None:
                recovery.stored_damage.append(StoredDamage(block.offset + block.change[0], 1, "mended"))
            elif block != found:
                recovery.stored_damage.append(StoredDamage(block.offset, block.length, "mended"))
        is_sound = all(block.size is not None for block in frame.blocks)
        has_wrong_ending = not frame.has_end_mark or frame.checksum not in (None, decoded.checksum)
        if has_wrong_ending and is_sound and decoded.is_measured and check is Check.PASSED:
            recovery.stored_damage.append(StoredDamage(frame.end, min(size - frame.end, 8), "mended"))
            recovery.false_fix_odds += 0 if frame.format.has_block_checksums else _ODDS_OF_A_LIKE_CHECKSUM
        elif not frame.has_end_mark:
            recovery.warnings.append(
                "The file was read only as far as it decompresses: its lz4 data has no end."
            )
        elif has_wrong_ending and is_sound:
            recovery.warnings.append("The lz4 checksum is wrong, and the damage could not be located.")
            check = Check.FAILED
        recovery.unreadable += decoded.unreadable
        recovery.is_measured = recovery.is_measured and decoded.is_measured
        recovery.check = min(recovery.check, check, key=_WORST_FIRST.index)
        self._content.seek(decoded.offsets[-1])
        if recovery.check is Check.PASSED:
            recovery.checked_bytes = decoded.offsets[-1]
