"""Takes one backup: a single pass streams, verifies, compresses and hashes it."""

import errno
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from rdbkit.errors import BadArgument, Error
from rdbkit.io.durable import Draft, sync_directory
from rdbkit.io.locks import Claims
from rdbkit.rdb.read.compatibility import SCANNED
from rdbkit.rdb.read.reader import Reader
from rdbtool.cluster.shard_sets import DESCRIPTION, ShardSet, sha256_of
from rdbtool.live.fetch import Received
from rdbtool.live.servers import Server
from rdbtool.sources.backup_catalog import NAME, Backup, draft_label, read_backup
from rdbtool.verify.compressed_copy import pack

_LONGEST_SLUG = 80
_TELLING_BYTES = 1 << 20  # below that, only the number of keys counts


def checked_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise BadArgument(
            f"--name takes up to 100 letters, digits, dots, dashes and underscores, not {name!r}"
        )
    return name


def name_of_server(server: Server, *, is_cluster: bool) -> str:
    """Different servers get different names."""
    places = server.address.places
    if server.sentinel_master is not None:  # most are called mymaster
        return _slug(server.sentinel_master, repr(sorted(map(repr, places))))
    place = places[0]
    slug = _slug(f"{place[0].lower()}-{place[1]}") if isinstance(place, tuple) else name_of_path(place)
    return f"{slug}-cluster" if is_cluster else slug


def name_of_path(path: str) -> str:
    return _slug("stdin" if path == "-" else os.path.abspath(path))


def _slug(place: str, more: str = "") -> str:
    """A hash is added if the slug alone could stand for another place too."""
    slug = re.sub(r"[^A-Za-z0-9_.]+", "-", place).strip("-.")[-_LONGEST_SLUG:].lstrip("-.")
    digest = hashlib.sha256(os.fsencode(place + more)).hexdigest()[:6]
    return slug if slug == place and not more else f"{slug}-{digest}".lstrip("-")


@contextmanager
def locked(directory: Path, name: str) -> Iterator[None]:
    """Locks this source's backups, and deletes the temporary files that a killed run left behind."""
    try:
        with Claims("another backup or prune of this source is running", "Wait for it to end.") as claims:
            claims.claim(directory / name)
            _tidy(directory, name)
            yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            error.filename = error.filename or str(directory)
        raise


def take(
    reader: Reader, directory: Path, backup: Backup, baseline: Backup | None, max_shrink: float
) -> Backup:
    """`backup` has its name, time and source."""
    with closing(Draft(directory / backup.file, label=draft_label(backup.name))) as data:
        packed = pack(reader, data.file)
        data.sync()
        facts = packed.facts
        backup = replace(
            backup,
            created_at_ms=facts.created_at_ms,
            producer=facts.producer,
            point_in_time=SCANNED.encode() not in facts.aux,
            keys=packed.keys,
            checked="checksum" if packed.keys is None else "records",
            faults=packed.faults,
            sync=reader.source.sync if isinstance(reader.source, Received) else None,
            rdb_bytes=facts.size,
            bytes=data.file.tell(),
            sha256=packed.sha256,
        )
        return _publish(backup, directory, baseline, max_shrink, partial(data.publish, replace=False))


def take_cluster(
    fetch: Callable[[Path], ShardSet],
    directory: Path,
    backup: Backup,
    baseline: Backup | None,
    max_shrink: float,
) -> Backup:
    """`fetch` fills a directory."""
    with tempfile.TemporaryDirectory(".tmp", f".{draft_label(backup.name)}.", directory) as name:
        found = fetch(stage := Path(name))
        backup = replace(
            backup,
            taken_at_ms=max(
                backup.taken_at_ms, *(each.taken_at_ms for each in found.shards)
            ),  # it holds no later write
            created_at_ms=min(each.taken_at_ms for each in found.shards),
            producer=found.producer,
            point_in_time=found.point_in_time,
            keys=sum(each.keys for each in found.shards) if found.is_readable else None,
            checked="records" if found.is_readable else "checksum",
            faults=found.faults,
            sync=found.sync,
            rdb_bytes=found.rdb_bytes,
            bytes=sum(each.bytes for each in found.shards),
            sha256=sha256_of(stage / DESCRIPTION),
            shards=len(found.shards),
            spread_ms=found.spread_ms,
        )
        return _publish(
            backup, directory, baseline, max_shrink, partial(stage.rename, directory / backup.file)
        )


def _publish(
    backup: Backup,
    directory: Path,
    baseline: Backup | None,
    max_shrink: float,
    publish_data: Callable[[], object],
) -> Backup:
    backup = replace(backup, shrunk=baseline is not None and shrinkage(baseline, backup) > max_shrink)
    with closing(Draft(directory / backup.json_file, label=draft_label(backup.name))) as description:
        description.file.write(backup.as_json().encode())
        description.sync()
        publish_data()
        sync_directory(directory)
        description.publish(replace=False)
        sync_directory(directory)
    return backup


def shrinkage(baseline: Backup, backup: Backup) -> float:
    """The larger share that is gone, of the keys or of the bytes."""
    if baseline.keys is None or backup.keys is None:
        return (baseline.bytes - backup.bytes) / max(baseline.bytes, 1)
    by_keys = (baseline.keys - backup.keys) / max(baseline.keys, 1)
    is_telling = baseline.rdb_bytes >= _TELLING_BYTES
    return max(by_keys, (baseline.rdb_bytes - backup.rdb_bytes) / baseline.rdb_bytes if is_telling else 0)


def _tidy(directory: Path, name: str) -> None:
    """A JSON draft whose dump has its final name was about to be published."""
    for draft in directory.glob(f".{draft_label(name)}.*.tmp"):
        if draft.is_dir():
            shutil.rmtree(draft)
            continue
        with suppress(Error):
            if (backup := read_backup(draft)).is_whole_in(directory):
                draft.replace(directory / backup.json_file)
        draft.unlink(missing_ok=True)
