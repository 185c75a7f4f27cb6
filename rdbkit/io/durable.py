"""Gives a file its final name only when it is whole and synced, and never at the cost of an input."""

import errno
import fcntl
import glob
import io
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from rdbkit.errors import Refused
from rdbkit.io.compression import Codec, codec_of_name
from rdbkit.io.ownership import take_owner_and_mode

_NO_FULL_SYNC = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.EINVAL, errno.ENOTTY)


@contextmanager
def durable_files(
    paths: Sequence[Path], *, replace: bool = False, inputs: Iterable[Path] = ()
) -> Iterator[list[io.BufferedIOBase]]:
    """Gives files to write, which are compressed if their names say so. An exception leaves none behind.

    All are synced before the first is renamed. A crash can leave a `.NAME.*.tmp`, but no partial NAME.
    """
    inputs = list(inputs)
    for path in paths:
        check_output(path, replace=replace, inputs=inputs)
    with ExitStack() as cleanup:
        drafts = [cleanup.enter_context(closing(Draft(path, codec_of_name(path.name)))) for path in paths]
        yield [draft.stream for draft in drafts]
        for draft in drafts:
            draft.sync()
        for draft in drafts:
            draft.publish(replace=replace)
        for directory in {draft.path.parent for draft in drafts}:
            sync_directory(directory)


def keep_clear(path: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if _overlaps(path, source):
            raise overlap_with(source, path)


def overlap_with(source: Path | str, output: Path | str) -> Refused:
    hint = "Write to another path. An input is never overwritten."
    return Refused(f"the output is, holds or lies inside the input {source}", path=str(output), hint=hint)


def check_output(path: Path, *, replace: bool, inputs: Iterable[Path]) -> None:
    keep_clear(path, inputs)
    if path.exists() and not path.is_file():
        raise Refused(
            "the output exists and is not a regular file",
            path=str(path),
            hint="Name a regular file.",
            remedy="standard_output",
        )
    if os.path.lexists(path) and not replace:
        raise already_exists(path)


def _overlaps(output: Path, source: Path) -> bool:
    if output.exists() and source.exists() and output.samefile(source):
        return True
    output, source = Path(os.path.realpath(output)), Path(os.path.realpath(source))
    return output.is_relative_to(source) or source.is_relative_to(output)


def already_exists(path: Path | str) -> Refused:
    return Refused(
        "the output already exists", path=str(path), hint="Choose another name.", remedy="overwrite"
    )


def remove_drafts(directory: Path, name: str) -> None:
    """Deletes the temporary files of `name` that a crash left. No process may still be writing them."""
    for path in directory.glob(f".{glob.escape(name[:60])}.*.tmp"):
        path.unlink()


class Draft:
    """A draft is a temporary sibling of `path`.

    Write it, sync it, publish it, and then sync the directory.
    """

    def __init__(self, path: Path, codec: Codec | None = None, *, label: str | None = None) -> None:
        """`label` replaces the path's name in the temporary name."""
        import tempfile

        self.path = Path(os.path.realpath(path))  # A symbolic link stays, and its target is replaced.
        try:
            descriptor, name = tempfile.mkstemp(".tmp", f".{label or self.path.name[:60]}.", self.path.parent)
        except OSError as error:
            error.filename = str(path)
            raise
        self._temporary = Path(name)
        self.file = io.BufferedWriter(io.FileIO(descriptor, "w"))
        self.stream: io.BufferedIOBase = codec.writer(self.file) if codec else self.file

    def close(self) -> None:
        """Deletes the draft, unless it was published."""
        self._temporary.unlink(missing_ok=True)
        for stream in (self.stream, self.file):
            # On a full disk, closing tries to flush and fails again. The first error is the one to report.
            with suppress(OSError):
                stream.close()

    def sync(self) -> None:
        if self.stream is not self.file:
            self.stream.close()
        self.file.flush()
        if self.path.exists():
            take_owner_and_mode(self.file.fileno(), self.path)
        sync_file(self.file.fileno())

    def publish(self, *, replace: bool) -> None:
        if not replace and os.path.lexists(self.path):  # The file appeared while the draft was being written.
            raise already_exists(self.path)
        self._temporary.replace(self.path)


def make_directory(path: Path) -> None:
    """Creates a private directory and its parents, unless it exists."""
    missing = [each for each in (path.absolute(), *path.absolute().parents) if not each.exists()]
    path.mkdir(0o700, parents=True, exist_ok=True)
    for each in missing:
        sync_directory(each.parent)


def sync_file(descriptor: int, *, data_only: bool = False) -> None:
    """Makes what was written survive a power cut. `data_only` may leave out the file's times."""
    if (full_sync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_sync)  # On macOS, fsync leaves the data in the drive's cache.
            return
        except OSError as error:
            # After a real failure, fsync could succeed without the data.
            if error.errno not in _NO_FULL_SYNC:
                raise
    if data_only and hasattr(os, "fdatasync"):
        os.fdatasync(descriptor)
    else:
        os.fsync(descriptor)


def start_writeback(descriptor: int, start: int, end: int) -> None:
    """Asks the system to write that range to the disk now, so that a later sync has less to wait for."""
    if hasattr(os, "posix_fadvise"):
        with suppress(OSError):  # It is only advice, and the sync reports any failure.
            os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)


def sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        sync_file(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # Some network file systems cannot sync a directory.
            raise
    finally:
        os.close(descriptor)
