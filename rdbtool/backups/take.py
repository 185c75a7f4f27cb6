"""Takes one backup: a single pass streams, verifies, compresses and hashes it."""

import errno
import hashlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import lz4.frame

from rdbkit.durable import Draft, sync_directory
from rdbkit.errors import BadArgument, Error
from rdbkit.inputs import Input
from rdbkit.locks import Claims
from rdbkit.protocol.addresses import is_url
from rdbkit.rdb.compatibility import SCANNED
from rdbkit.rdb.reader import Reader
from rdbtool.access import Access
from rdbtool.backups.catalog import NAME, Backup, read_backup
from rdbtool.verify import check_structure

_LONGEST_SLUG = 80
_TELLING_BYTES = 1 << 20  # below that, only the number of keys counts


def name_of(source: str, access: Access) -> str:
    """Different sources get different names."""
    if access.name is not None:
        if not NAME.fullmatch(access.name):
            raise BadArgument(
                f"--name takes up to 100 letters, digits, dots, dashes and underscores, not {access.name!r}"
            )
        return access.name
    places = access.address(source).places if is_url(source) else [source]
    if access.sentinel_master is not None:  # most are called mymaster
        return _slug(access.sentinel_master, repr(sorted(map(repr, places))))
    if isinstance(place := places[0], tuple):
        return _slug(f"{place[0].lower()}-{place[1]}")
    return _slug("stdin" if place == "-" else os.path.abspath(place))


def _slug(place: str, more: str = "") -> str:
    """With a hash, if it does not tell all."""
    slug = re.sub(r"[^A-Za-z0-9_.]+", "-", place).strip("-.")[-_LONGEST_SLUG:].lstrip("-.")
    digest = hashlib.sha256(os.fsencode(place + more)).hexdigest()[:6]
    return slug if slug == place and not more else f"{slug}-{digest}".lstrip("-")


@contextmanager
def locked(directory: Path, name: str) -> Iterator[None]:
    """And rid of what a killed run has left."""
    claims = Claims("another backup or prune of this source is running", "Wait for it to end.")
    try:
        claims.claim(directory / name)
        _tidy(directory, name)
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(directory)
        raise
    finally:
        claims.release()


def take(
    reader: Reader, directory: Path, backup: Backup, baseline: Backup | None, max_shrink: float
) -> Backup:
    """`backup` has its name, time and source."""
    with closing(Draft(directory / backup.file, label=_label(backup.name))) as data:
        packer = _Packer(reader.source, data.file)
        copy = Reader(
            Input(cast(io.BufferedIOBase, packer), reader.source.name), rendering=reader.facts.rendering
        )
        keys, facts = check_structure(copy), copy.facts
        packer.finish()
        data.sync()
        backup = replace(
            backup,
            created_at_ms=facts.created_at_ms,
            producer=facts.producer,
            point_in_time=SCANNED.encode() not in facts.aux,
            keys=keys,
            rdb_bytes=facts.size,
            bytes=data.file.tell(),
            sha256=packer.digest.hexdigest(),
        )
        backup = replace(backup, shrunk=baseline is not None and shrinkage(baseline, backup) > max_shrink)
        with closing(Draft(directory / backup.json_file, label=_label(backup.name))) as description:
            description.file.write(backup.as_json().encode())
            description.sync()
            data.publish(replace=False)
            sync_directory(directory)
            description.publish(replace=False)
            sync_directory(directory)
    return backup


def shrinkage(baseline: Backup, backup: Backup) -> float:
    """The larger share that is gone, of the keys or of the bytes."""
    by_keys = (baseline.keys - backup.keys) / max(baseline.keys, 1)
    is_telling = baseline.rdb_bytes >= _TELLING_BYTES
    return max(by_keys, (baseline.rdb_bytes - backup.rdb_bytes) / baseline.rdb_bytes if is_telling else 0)


def _label(name: str) -> str:
    """No name holds a `~`, so no source's drafts can pass for another's."""
    return f"{name}~"


def _tidy(directory: Path, name: str) -> None:
    """A JSON draft whose dump has its final name was about to be published."""
    for draft in directory.glob(f".{_label(name)}.*.tmp"):
        with suppress(Error):
            if (backup := read_backup(draft)).is_whole_in(directory):
                draft.replace(directory / backup.json_file)
        draft.unlink(missing_ok=True)


class _Packer(io.RawIOBase):
    """Passes a source on, and writes what has passed as an lz4 frame."""

    def __init__(self, source: Input, file: io.BufferedIOBase) -> None:
        self._source, self._file, self.digest = source, file, hashlib.sha256()
        self._compressor = lz4.frame.LZ4FrameCompressor(content_checksum=True, block_linked=False)
        self._write(self._compressor.begin())

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        count = self._source.readinto(buffer)
        self._write(self._compressor.compress(buffer[:count]))
        return count

    def finish(self) -> None:
        self._write(self._compressor.flush())

    def _write(self, data: bytes) -> None:
        self.digest.update(data)
        self._file.write(data)
