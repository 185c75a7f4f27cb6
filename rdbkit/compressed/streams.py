"""Decodes a gzip, zstd, xz or bzip2 file as far as it goes. None of them can be resumed after damage."""

import importlib
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from rdbkit.damage.decompressed import Check, Recovery, StoredDamage
from rdbkit.damage.ranges import read_range, start_of_zeros
from rdbkit.io.compression import Codec
from rdbkit.io.inputs import Input

_READ_BYTES = 16 << 10
_WRITE_BYTES = 16 << 10  # This is small because a decoder that fails returns nothing from that call.
_TRAILER_BYTES = 64
_TELLING_ZEROS = 32
_ZSTD_CHECKSUM_FLAG = 4


class _Undecodable(Exception):
    pass


def recover_stream(stored: Input, codec: Codec, content: BinaryIO) -> Recovery:
    """Writes the content. The file may hold several streams, one after another."""
    return _Decoding(stored, codec, content).run()


class _Decoding:
    def __init__(self, stored: Input, codec: Codec, content: BinaryIO) -> None:
        self._stored, self._codec, self._content = stored, codec, content
        self._size = stored.size or 0
        self._zeros_start = start_of_zeros(stored, 0, self._size)
        self._offset = 0
        self._recovery = Recovery()

    def run(self) -> Recovery:
        while self._offset < self._zeros_start and self._decode_stream():
            self._skip_padding()
        return self._recovery

    def _decode_stream(self) -> bool:
        """Returns whether the stream was whole."""
        recovery, name = self._recovery, self._codec.name
        head = read_range(self._stored, self._offset, self._offset + 8)
        if not head.startswith(self._codec.magics) and not (name == "zstd" and head[1:4] == b"\x2a\x4d\x18"):
            return self._stop(recovery.check, f"the bytes from offset {self._offset} on are not {name} data")
        decoder, content_start = self._new_decoder(), self._content.tell()
        before_zeros = None
        for chunk in self._chunks():
            if self._offset >= self._zeros_start and before_zeros is None:
                before_zeros = self._content.tell()
            try:
                self._feed(decoder, chunk)
            except _Undecodable as error:
                if before_zeros is not None and self._size - self._zeros_start >= _TELLING_ZEROS:
                    break
                is_at_checksum = self._is_at_checksum(str(error), chunk, content_start)
                check = Check.FAILED if is_at_checksum else Check.BROKEN
                return self._stop(check, f"the {name} data is damaged: {error}")
            self._offset += len(chunk)
            if decoder.eof:
                self._offset -= len(decoder.unused_data)
                if self._content.tell() > content_start and not self._has_checksum(decoder, head):
                    recovery.check = Check.ABSENT
            if recovery.check is Check.PASSED and (decoder.eof or name == "bzip2"):
                # bzip2 checks each block as it outputs the block.
                recovery.checked_bytes = self._content.tell()
            if decoder.eof:
                return True
        if before_zeros is not None:  # The zeros were not a trailer, so drop what they decoded to.
            self._content.truncate(self._content.seek(before_zeros))
            self._offset = self._zeros_start
        return self._stop(Check.CUT, f"the file is cut short: its {name} data ends too soon")

    def _chunks(self) -> Iterator[bytes]:
        """Yields the trailer one byte at a time, so that a wrong checksum loses no content."""
        offset, bulk_end = self._offset, self._zeros_start - _TRAILER_BYTES
        while offset < min(self._size, self._zeros_start + _TELLING_ZEROS):
            stop = min(offset + _READ_BYTES, bulk_end) if offset < bulk_end else offset + 1
            yield read_range(self._stored, offset, stop)
            offset = stop
            if self._stored.on_progress:
                self._stored.on_progress(offset, self._size)

    def _new_decoder(self) -> Any:
        if self._codec.name == "gzip":
            return zlib.decompressobj(zlib.MAX_WBITS + 16)
        names = {"zstd": "ZstdDecompressor", "xz": "LZMADecompressor", "bzip2": "BZ2Decompressor"}
        return getattr(importlib.import_module(self._codec.module), names[self._codec.name])()

    def _feed(self, decoder: Any, chunk: bytes) -> None:
        while not decoder.eof:
            try:
                decoded = decoder.decompress(chunk, _WRITE_BYTES)
            except MemoryError:
                raise
            except Exception as error:  # Each library has its own error class.
                raise _Undecodable(error) from None
            self._content.write(decoded)
            # Only zlib returns the input that it has not used.
            chunk = getattr(decoder, "unconsumed_tail", b"")
            if not (decoded or chunk):
                return

    def _has_checksum(self, decoder: Any, head: bytes) -> bool:
        if self._codec.name == "zstd":
            return bool(head[4] & _ZSTD_CHECKSUM_FLAG)
        return self._codec.name != "xz" or bool(decoder.check)

    def _is_at_checksum(self, message: str, chunk: bytes, content_start: int) -> bool:
        """Returns whether only the stream's checksum failed. The damage can then be anywhere."""
        if self._codec.name == "bzip2":
            return True
        if self._offset < self._zeros_start - _TRAILER_BYTES:
            nearby = read_range(self._stored, self._offset, self._offset + len(chunk) + _TRAILER_BYTES)
            return "check" in message and any(magic in nearby[1:] for magic in self._codec.magics)
        length = ((self._content.tell() - content_start) % (1 << 32)).to_bytes(4, "little")
        trailer = read_range(self._stored, self._offset - 4, self._offset + 8)
        return self._codec.name != "gzip" or length in trailer

    def _skip_padding(self) -> None:
        while self._offset < self._zeros_start:
            following = read_range(self._stored, self._offset, self._offset + 512)
            self._offset += len(following) - len(following.lstrip(b"\0"))
            if any(following):
                return

    def _stop(self, check: Check, cause: str) -> bool:
        recovery = self._recovery
        recovery.check, recovery.is_measured = check, False
        recovery.warnings.append(f"The file was read only as far as it decompresses: {cause}.")
        recovery.stored_damage.append(StoredDamage(self._offset, self._size - self._offset, "skipped"))
        return False
