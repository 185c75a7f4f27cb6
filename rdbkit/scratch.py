"""Makes temporary files. While encrypted data is in use, they are encrypted with keys that are never stored.

Such a file's descriptor gives encrypted bytes, so it must be read as a file or through `read_into`.
"""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

_KEY_BYTES, _BLOCK_BYTES = 32, 8 << 10
_TURNED_AT_ONCE = 1 << 20

_hiding: list[None] = []


@contextmanager
def hidden_scratch(is_wanted: bool = True) -> Iterator[None]:
    """This holds for every thread and for forks. A file stays as it was made."""
    _hiding.extend([None] * is_wanted)
    try:
        yield
    finally:
        if is_wanted:
            _hiding.pop()


def scratch_file(directory: Path | None = None) -> io.BufferedRandom:
    """Returns a file without a name."""
    import tempfile

    if not _hiding:
        return tempfile.TemporaryFile(dir=directory)
    with tempfile.TemporaryFile(dir=directory, buffering=0) as plain:
        return io.BufferedRandom(_HiddenFile(os.dup(plain.fileno()), "r+", os.urandom(_KEY_BYTES)))


class ScratchPath(NamedTuple):
    """Names a temporary file that another process can be given."""

    path: Path
    key: bytes | None

    @classmethod
    def at(cls, path: Path) -> "ScratchPath":
        return cls(path, os.urandom(_KEY_BYTES) if _hiding else None)

    def open(self, *, writes: bool) -> IO[bytes]:
        mode = "w+" if writes else "r+"
        return io.BufferedRandom(
            _HiddenFile(self.path, mode, self.key) if self.key else io.FileIO(self.path, mode)
        )


def read_into(file: IO[bytes] | io.IOBase, buffer: memoryview, offset: int) -> int:
    """Reads any file at an offset, without moving its position."""
    count = os.preadv(file.fileno(), [buffer], offset)
    if isinstance(raw := getattr(file, "raw", file), _HiddenFile):
        buffer[:count] = raw.turned(buffer[:count], offset)
    return count


def read_at(file: IO[bytes], size: int, offset: int) -> bytes:
    data = os.pread(file.fileno(), size, offset)
    return raw.turned(data, offset) if isinstance(raw := getattr(file, "raw", file), _HiddenFile) else data


def duplicate(file: IO[bytes] | io.IOBase) -> io.FileIO:
    """Returns the same file for `read_into`, which stays open when the first is closed."""
    raw, descriptor = getattr(file, "raw", file), os.dup(file.fileno())
    return _HiddenFile(descriptor, "r", raw.key) if isinstance(raw, _HiddenFile) else io.FileIO(descriptor)


class _HiddenFile(io.FileIO):
    """Each block is masked with SHAKE128 of the key and its number, so any offset can be read and written."""

    def __init__(self, place: int | Path, mode: str, key: bytes) -> None:
        import hashlib  # It loads OpenSSL, which most runs do without.

        super().__init__(place, mode)
        self.key, self._shake = key, hashlib.shake_128

    def turned(self, data: bytes | memoryview, offset: int) -> bytes:
        """Encrypts or decrypts the bytes at that offset."""
        end = offset + len(data)
        masks = (
            self._shake(self.key + start.to_bytes(8)).digest(min(end - start, _BLOCK_BYTES))
            for start in range(offset - offset % _BLOCK_BYTES, end, _BLOCK_BYTES)
        )
        mask = b"".join(masks)[offset % _BLOCK_BYTES :]
        return (int.from_bytes(data, "little") ^ int.from_bytes(mask, "little")).to_bytes(len(data), "little")

    def readinto(self, buffer: Any) -> int:
        offset, view = self.tell(), memoryview(buffer).cast("B")
        count = super().readinto(view) or 0
        view[:count] = self.turned(view[:count], offset)
        return count

    def readall(self) -> bytes:
        offset = self.tell()
        return self.turned(super().readall(), offset)

    def write(self, data: Any) -> int:
        self._fill_to(offset := self.tell())
        return super().write(self.turned(memoryview(data).cast("B")[:_TURNED_AT_ONCE], offset))

    def truncate(self, size: int | None = None) -> int:
        self._fill_to(self.tell() if size is None else size)
        return super().truncate(size)

    def _fill_to(self, end: int) -> None:
        """A hole in the file would not decrypt to zeros."""
        while (size := os.fstat(self.fileno()).st_size) < end:
            os.pwrite(self.fileno(), self.turned(bytes(min(end - size, _TURNED_AT_ONCE)), size), size)
