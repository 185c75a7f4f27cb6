"""Writes a log into a directory of its own: the parts first, then the manifest, and deletions last."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rdbkit.aof.manifest import Manifest, read_manifest
from rdbkit.errors import Damaged, Refused
from rdbkit.io.durable import durable_files, keep_clear, sync_directory
from rdbkit.io.locks import is_empty
from rdbkit.io.open_writers import is_being_written


@contextmanager
def output_directory(
    path: Path, *, replace: bool, inputs: Iterable[Path], is_data_directory: bool = False
) -> Iterator[None]:
    """An exception leaves no directory that was not there."""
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
        hint = f"A server would not see a second one beside it. Name {inner.parent}."
        raise Refused("this is a data directory, with its log one level down", path=str(path), hint=hint)
    elif not replace and not is_empty(path):
        raise Refused(
            "the directory is not empty", path=str(path), hint="Add --force to replace the log in it."
        )
    elif busy := next(
        (
            file
            for file in path.glob("**/*" if is_data_directory else "*")
            if file.is_file() and is_being_written(file)
        ),
        None,
    ):
        raise Refused("another process is writing to it", path=str(busy), hint="Stop that server first.")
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


def publish_manifest(path: Path, manifest: Manifest) -> None:
    """Its parts are in place. Those that only the manifest before it named are deleted."""
    old = present_manifest(path)
    with durable_files([path], replace=True) as (file,):
        file.write(manifest.encode())
    for name in {part.name for part in (*old.parts, *old.history)} - {part.name for part in manifest.parts}:
        path.with_name(name).unlink(missing_ok=True)
