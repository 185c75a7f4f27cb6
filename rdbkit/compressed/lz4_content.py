"""Decodes the blocks of one LZ4 frame, and leaves room in the content for those that are damaged."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import lz4.block
from xxhash import xxh32

from rdbkit.compressed._sequences import decode_start
from rdbkit.compressed.lz4_frames import HISTORY_BYTES, Block, Frame
from rdbkit.io.inputs import Input

_INVERTED = bytes(range(255, -1, -1))
_ZERO_RUN = bytes(32)
_SMALLEST_HOLE_BYTES = 512
_SMALLEST_ISLAND_BYTES = 1024
_PIECE_BYTES = 1 << 20


@dataclass
class Decoded:
    """`offsets` has the start of each block's content in the output, and then the end of the last."""

    offsets: list[int]
    checksum: int = 0
    unreadable: list[range] = field(default_factory=list)
    is_measured: bool = True

    def add_unreadable(self, start: int, stop: int) -> None:
        if self.unreadable and start - self.unreadable[-1].stop < _SMALLEST_ISLAND_BYTES:
            start = self.unreadable.pop().start
        self.unreadable.append(range(start, stop))


def empty_history(frame: Frame) -> bytes:
    return bytes(HISTORY_BYTES if frame.format.is_linked else 0)


def next_history(history: bytes, content: bytes) -> bytes:
    return (history + content)[-HISTORY_BYTES:] if history else b""


def content_of(block: Block, data: bytes, history: bytes) -> bytes:
    """The block must be valid."""
    assert block.size is not None
    if block.is_stored:
        return data
    try:
        content: bytes = lz4.block.decompress(data, block.size, dict=history)
    except lz4.block.LZ4BlockError:  # The library is stricter than we are about how a block ends.
        content, _ = decode_start(data, history, block.size)
    return content.ljust(block.size, b"\0")


def usual_size(frame: Frame) -> int | None:
    """Returns the size of every block's content but the last, unless the frame's writer varied it."""
    if frame.sizes is not None:
        return frame.sizes.block_bytes
    counts = Counter(block.size for block in frame.blocks[:-1] if block.size is not None)
    if counts.total() <= 2 and not frame.format.has_block_checksums:
        return frame.format.largest_block
    commonest = counts.most_common(1)
    is_regular = commonest and 3 * commonest[0][1] >= 2 * counts.total()
    return commonest[0][0] if is_regular else None


def decode_frame(stored: Input, frame: Frame, out: BinaryIO) -> Decoded:
    """Writes the content at the position of `out`."""
    hole_sizes, is_measured = _hole_sizes(frame)
    decoded, digest = Decoded([out.tell()], is_measured=is_measured), xxh32()
    # `shadow` differs from `history` only in the unknown bytes, so decoding with both shows their copies.
    history = shadow = empty_history(frame)
    for number, block in enumerate(frame.blocks):
        start = out.tell()
        if block.size is not None:
            content = other = content_of(block, data := block.data_in(stored), history)
            if shadow != history and (other := content_of(block, data, shadow)) != content:
                first, stop = _differing(content, other)
                decoded.add_unreadable(start + first, start + stop)
            history, shadow = next_history(history, content), next_history(shadow, other)
            digest.update(content)
            out.write(content)
        else:
            size = hole_sizes.get(number)
            guess, is_right = _start_of(stored, frame, block, history, size or frame.format.largest_block)
            if block.is_cut and is_right:
                out.write(guess if shadow == history else b"")
            else:
                # A guess may be wrong. It only guides the search for a flipped bit, and is erased later.
                size = size or len(guess) + _SMALLEST_HOLE_BYTES
                out.writelines([guess, *zeros(size - len(guess))])
                right_bytes = min(len(guess), size - 1) if is_right and shadow == history else 0
                decoded.add_unreadable(start + right_bytes, start + size)
                written = guess[-HISTORY_BYTES:] + bytes(min(size - len(guess), HISTORY_BYTES))
                history = next_history(history, written)
                shadow = next_history(shadow, written.translate(_INVERTED))
                shadow = shadow if block.is_one else history.translate(_INVERTED)
        decoded.offsets.append(out.tell())
    decoded.checksum = digest.intdigest()
    return decoded


def zeros(count: int) -> Iterator[bytes]:
    return (bytes(min(_PIECE_BYTES, count - done)) for done in range(0, count, _PIECE_BYTES))


def _differing(first: bytes, second: bytes) -> tuple[int, int]:
    difference = (int.from_bytes(first) ^ int.from_bytes(second)).to_bytes(len(first))
    return len(first) - len(difference.lstrip(b"\0")), len(difference.rstrip(b"\0"))


def _start_of(stored: Input, frame: Frame, block: Block, history: bytes, limit: int) -> tuple[bytes, bool]:
    """Decodes the start of a damaged block. The result is certain if only a cut or zeros ended it."""
    data, hole = block._replace(length=min(block.length, frame.format.largest_block)).data_in(stored), b""
    if not (block.is_cut or block.is_stored):
        data, hole, _ = data.partition(_ZERO_RUN)
    content, is_only_short = (data[:limit], True) if block.is_stored else decode_start(data, history, limit)
    return content, is_only_short and (block.is_cut or bool(hole))


def _hole_sizes(frame: Frame) -> tuple[dict[int, int], bool]:
    """Returns the sizes of damaged blocks' content by their numbers, and whether their sum is certain."""
    blocks, usual = frame.blocks, usual_size(frame)
    sizes, unknown = dict[int, int](), list[int]()
    for number, block in enumerate(blocks):
        if block.size is None and block.is_one and usual and number + 1 < len(blocks):
            sizes[number] = usual
        elif block.size is None:
            unknown.append(number)
    known = sum(block.size or 0 for block in blocks) + sum(sizes.values())
    if frame.sizes is not None and not any(block.is_cut for block in blocks):
        missing, lengths = frame.sizes.content_bytes - known, [blocks[each].length + 8 for each in unknown]
        # Compression never makes data much longer. If it seems to, the sizes are those of another frame.
        if missing >= 0.9 * sum(lengths) - 8 * len(lengths) and (unknown or not missing):
            return sizes | dict(zip(unknown, _shares(missing, lengths), strict=True)), True
    sound = [block for block in blocks if block.size is not None]
    ratio = sum(block.size or 0 for block in sound) / sum(block.length for block in sound) if sound else 2
    for number in unknown:
        estimate = max(int(blocks[number].length * ratio), _SMALLEST_HOLE_BYTES)
        if number + 1 < len(blocks):
            sizes[number] = max(round(estimate / usual), 1) * usual if usual else estimate
    return sizes, not unknown and frame.has_end_mark and frame.sizes is None


def _shares(total: int, weights: Sequence[int]) -> Iterator[int]:
    rest = sum(weights)
    for weight in weights:
        share = total * weight // rest
        total, rest = total - share, rest - weight
        yield share
