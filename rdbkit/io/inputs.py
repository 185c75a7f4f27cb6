"""Opens a file or a pipe for one pass, and decompresses it if its content calls for that."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, BinaryIO, TypeAlias, cast

from rdbkit.errors import Damaged, Error, Truncated
from rdbkit.io.compression import WRAPPER_BYTES, Codec, codec_of_content, has_checked_frame, wrapped_codec
from rdbkit.scratch import duplicate, read_into, scratch_file

PathOrFile: TypeAlias = str | os.PathLike[str] | BinaryIO
# The arguments are the bytes read so far, and the total if it is known.
OnProgress: TypeAlias = Callable[[int, int | None], None]

_HEAD_BYTES = 1 << 20
_TAIL_BYTES = 64


class Input(io.RawIOBase):
    """Wraps a stream, so that its first bytes can be seen before it is read and its last bytes afterwards."""

    def __init__(self, file: io.BufferedIOBase, name: str, on_progress: OnProgress | None = None) -> None:
        self.name = name
        self.compression: str | None = None
        self.has_frame_checksum = self.was_encrypted = False
        self.position = 0
        self._file = file
        self.on_progress = on_progress
        self._origin, self.size = self._extent()
        self._last = b""
        self._ended = False
        self.head = self._read_head()
        if on_progress:
            on_progress(0, self.size)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if self.position < len(self.head):
            count = min(len(buffer), len(self.head) - self.position)
            buffer[:count] = memoryview(self.head)[self.position : self.position + count]
        else:
            count = self._read_file(buffer)
        self.position += count
        if self.on_progress:
            self.on_progress(self.position, self.size)
        return count

    def tail(self) -> bytes:
        """Returns the last bytes, or nothing for a pipe that has not been read to its end."""
        if self.size is None:
            return self._last if self._ended else b""
        return self.section(max(self.size - _TAIL_BYTES, 0)).read(_TAIL_BYTES)

    def section(self, offset: int, *, with_progress: bool = False) -> "Section":
        """Reads again from `offset`. This method and the next three need an input that has a `size`."""
        on_read = self._report if with_progress and self.on_progress else None
        return file_section(self._file, self._origin + offset, on_read)

    def reopened(self, offset: int = 0) -> "Input":
        """Returns an input for another pass. Afterwards this one can only give sections."""
        self._file.seek(self._origin + offset)
        again = Input(self._file, self.name, self.on_progress)
        again.has_frame_checksum = self.has_frame_checksum
        return again

    def duplicate(self) -> io.FileIO:
        return duplicate(self._file)

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def size_now(self) -> int:
        return self.status().st_size - self._origin

    def _report(self, file_offset: int) -> None:
        if self.on_progress:
            self.on_progress(file_offset - self._origin, self.size)

    def _extent(self) -> tuple[int, int | None]:
        if isinstance(getattr(self._file, "raw", self._file), io.FileIO):
            status = self.status()
            if stat.S_ISREG(status.st_mode):
                return self._file.tell(), status.st_size - self._file.tell()
        return 0, None

    def _read_head(self) -> bytes:
        head = memoryview(bytearray(min(_HEAD_BYTES, self.size or _HEAD_BYTES)))
        filled = 0
        while filled < len(head) and (count := self._read_file(head[filled:])):
            filled += count
        return bytes(head[:filled])

    def _read_file(self, buffer: memoryview) -> int:
        if self._ended:
            return 0
        count = self._file.readinto(buffer)
        self._last = (self._last + bytes(buffer[max(count - _TAIL_BYTES, 0) : count]))[-_TAIL_BYTES:]
        self._ended = count == 0
        return count


class _Decompressed(Input):
    def __init__(self, file: io.BufferedIOBase, name: str, codec: Codec) -> None:
        self._codec = codec
        self._produced = 0
        super().__init__(file, name)
        self.compression = codec.name

    def _read_file(self, buffer: memoryview) -> int:
        with _decompressing(self._codec, self.name, self._produced):
            count = super()._read_file(buffer)
        self._produced += count
        return count


def decompressed(stream: io.BufferedIOBase, codec: Codec, offset: int) -> Iterator[bytes]:
    """Yields what a reader of that codec gives. An error is placed at `offset`."""
    with _decompressing(codec, None, offset):
        while chunk := stream.read(_HEAD_BYTES):
            yield chunk


@contextmanager
def _decompressing(codec: Codec, name: str | None, offset: int) -> Iterator[None]:
    try:
        yield
    except EOFError:
        cause = f"the file is cut short: its {codec.name} data ends too soon"
        raise Truncated(cause, path=name, offset=offset) from None
    except Exception as error:  # Each library has its own error, and those of gzip and bzip2 are OSErrors.
        if isinstance(error, MemoryError | Error) or getattr(error, "errno", None):
            raise
        raise Damaged(f"the {codec.name} data is damaged: {error}", path=name, offset=offset) from None


class Chunks(io.RawIOBase):
    """Reads the bytes that an iterator gives."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        self._chunk = self._chunk or memoryview(next(self._chunks, b""))
        count = min(len(buffer), len(self._chunk))
        buffer[:count], self._chunk = self._chunk[:count], self._chunk[count:]
        return count


class Section(io.RawIOBase):
    """Reads from an offset on, through the function `read_at(buffer, offset)`."""

    def __init__(self, read_at: Callable[[memoryview, int], int], offset: int) -> None:
        self._read_at = read_at
        self._origin = self._offset = offset

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._offset = self._origin + offset
        return offset

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._read_at(memoryview(buffer), self._offset)
        self._offset += count
        return count


def joint_progress(on_progress: OnProgress | None) -> Callable[[int, int, int | None], None]:
    """Takes the progress of numbered inputs, and reports it as that of one."""
    states: dict[int, tuple[int, int | None]] = {}

    def report(number: int, done: int, total: int | None) -> None:
        states[number] = (done, total)
        dones, totals = zip(*states.values(), strict=True)
        if on_progress is not None:
            on_progress(sum(dones), None if None in totals else sum(totals))

    return report


def file_section(
    file: IO[bytes] | io.IOBase, offset: int, on_read: Callable[[int], None] | None = None
) -> Section:
    """Reads a file from an offset on, without moving its position."""

    def read_at(buffer: memoryview, at: int) -> int:
        count = read_into(file, buffer, at)
        if on_read:
            on_read(at + count)
        return count

    return Section(read_at, offset)


@contextmanager
def open_input(
    source: PathOrFile, *, name: str | None = None, on_progress: OnProgress | None = None
) -> Iterator[Input]:
    """A file that was passed in open stays open."""
    with ExitStack() as stack:
        if isinstance(source, str | os.PathLike):
            name = name or os.fspath(source)
            source = stack.enter_context(open(source, "rb"))
        name = name or str(getattr(source, "name", "the input"))
        yield stack.enter_context(unpacked(Input(cast(io.BufferedIOBase, source), name, on_progress)))


@contextmanager
def unpacked(opened: Input) -> Iterator[Input]:
    """Gives the content of a compressed input, or else the input itself."""
    with ExitStack() as stack:
        if codec := codec_of_content(opened.head):
            opened = _Decompressed(
                stack.enter_context(codec.reader(io.BufferedReader(opened))), opened.name, codec
            )
        yield stack.enter_context(unwrapped(opened))


@contextmanager
def unwrapped(source: Input) -> Iterator[Input]:
    """Gives the RDB inside Valkey's whole-file compression, or else the input itself."""
    if (codec := wrapped_codec(source.head)) is None:
        yield source
        return
    source.read(WRAPPER_BYTES)
    with codec.reader(io.BufferedReader(source)) as frame:
        plain = _Decompressed(frame, source.name, codec)
        plain.has_frame_checksum = has_checked_frame(source.head)
        yield plain


@contextmanager
def copied(source: Input) -> Iterator[Input]:
    """Copies the input to a nameless temporary file, where it can be read again."""
    import shutil

    with scratch_file() as copy:
        shutil.copyfileobj(io.BufferedReader(source), copy, _HEAD_BYTES)
        copy.seek(0)
        plain = Input(copy, source.name)
        plain.compression, plain.has_frame_checksum = source.compression, source.has_frame_checksum
        yield plain
