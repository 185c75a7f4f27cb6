"""Changes the files of an AOF in an order that survives a crash: data, then the manifest, then deletions."""

import errno
import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from rdbkit.aof.manifest import Manifest, read_manifest
from rdbkit.damage.ranges import copy_range
from rdbkit.errors import Damaged, Refused
from rdbkit.io.durable import durable_files, keep_clear, sync_directory, sync_file
from rdbkit.io.inputs import Input
from rdbkit.io.locks import is_empty
from rdbkit.io.open_writers import is_being_written


@contextmanager
def output_directory(
    path: Path, *, replace: bool, inputs: Iterable[Path], is_data_directory: bool = False
) -> Iterator[None]:
    """Creates or checks the directory for a new AOF. An exception removes a directory that was created."""
    keep_clear(path, inputs)
    is_new = not path.exists()
    if is_new and not path.absolute().parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "the output's parent is missing; create it first", path.parent)
    if is_new:
        path.mkdir(0o700)
        sync_directory(path.absolute().parent)
    elif not path.is_dir():
        raise Refused("the output exists and is not a directory", path=str(path))
    elif not is_data_directory and (inner := next(path.glob("*/*.manifest"), None)):
        hint = f"A server would not see a second AOF beside it. Name {inner.parent}."
        raise Refused("this is a data directory, with its AOF one level down", path=str(path), hint=hint)
    elif not replace and not is_empty(path):
        raise Refused("the directory is not empty", path=str(path), remedy="overwrite_log")
    elif busy := next(
        (
            file
            for file in path.glob("**/*" if is_data_directory else "*")
            if file.is_file() and is_being_written(file)
        ),
        None,
    ):
        raise Refused(
            "another process is writing to the file", path=str(busy), hint="Stop that server first."
        )
    try:
        yield
    except BaseException:
        with suppress(OSError):
            if is_new:
                path.rmdir()
        raise


def present_manifest(path: Path) -> Manifest:
    with suppress(FileNotFoundError, Damaged):
        return read_manifest(path)
    return Manifest()


@contextmanager
def publish_log(
    paths: Sequence[Path], manifest_path: Path | None, manifest: Manifest | None
) -> Iterator[list[io.BufferedIOBase]]:
    """Yields the files to write, and then makes them the AOF. A single file has no manifest.

    The new manifest has no history, and the parts that only the old manifest named are deleted.
    """
    with durable_files(paths, replace=True) as files:
        yield files
    if manifest_path is not None and manifest is not None:
        old = present_manifest(manifest_path)
        write_manifest(manifest_path, Manifest(manifest.base, manifest.incrementals).encode())
        for name in {part.name for part in (*old.parts, *old.history)} - {
            part.name for part in manifest.parts
        }:
            manifest_path.with_name(name).unlink(missing_ok=True)


def write_manifest(path: Path, content: bytes) -> None:
    with durable_files([path], replace=True) as (file,):
        file.write(content)


def keep_copy(source: Input, start: int, side_file: Path) -> None:
    """Saves the bytes from `start` on, before they are removed from the AOF."""
    with durable_files([side_file], replace=True) as (file,):
        copy_range(source, start, source.size or 0, file.write)


def cut_tail(
    path: Path, offset: int, source: Input, side_file: Path | None, *, keeps_all: bool = False
) -> None:
    """Cuts the file at `offset`, once the tail is safe in the side file. `source` reads the same file."""
    with path.open("r+b") as file:
        if side_file is not None:
            keep_copy(source, 0 if keeps_all else offset, side_file)
        file.truncate(offset)
        sync_file(file.fileno())
