"""Fetches all shards at once, and checks that the cluster's slots are the same before and after."""

import base64
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Protocol

from rdbkit.client.sync import Transfer
from rdbkit.errors import Denied, Unreachable, Unsupported
from rdbkit.io.encryption import encrypted_bytes
from rdbkit.io.inputs import OnProgress
from rdbkit.io.stores import is_store_url
from rdbkit.protocol._slots import SLOTS, slot_of
from rdbkit.rdb.read.checked_copy import CheckedCopy, checked_copy
from rdbkit.rdb.read.compatibility import SCANNED, SHARDS
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.read.verification import LISTED_FAULTS
from rdbkit.rdb.write.writer import aux_record, extra_record
from rdbkit.stored.writing import Packing, new_file
from rdbkit.text import counted, quoted
from rdbkit.values import Extra, Function
from rdbtool.cluster._placement import Placement
from rdbtool.cluster.shard_sets import DESCRIPTION, SetFolder, Shard, ShardSet
from rdbtool.cluster.topology import Incomplete, Moving, Node, masters_of, slots_text
from rdbtool.common.notices import notify
from rdbtool.common.units import duration_text, now_ms
from rdbtool.common.workers import in_processes
from rdbtool.live.disk_syncs import DISK
from rdbtool.live.fetch import LiveServer, Received, snapshot_time_ms

_ATTEMPTS = 3
_RETRY_SECONDS = 1
_CATCH_UP_SECONDS = 5
_POLL_SECONDS = 0.02


class Fetched(NamedTuple):
    """`shard` counts every key of a slot that is being migrated, and has no ranges yet."""

    shard: Shard
    header: bytes
    family: str
    server_version: str | None
    extent: tuple[int, int]
    foreign: list[tuple[int, int]]
    shared: list[tuple[int, bytes, int, int]]
    extras: list[Extra]
    is_readable: bool
    faults: list[str]
    sync: str | None

    @classmethod
    def of(cls, shard: Shard, placement: Placement, copy: CheckedCopy, sync: str | None) -> "Fetched":
        keys, faults, facts = copy
        return cls(
            shard,
            facts.dialect.header(facts.version),
            facts.family,
            facts.server_version,
            (placement.start, placement.end),
            placement.foreign,
            placement.shared,
            placement.extras,
            keys is not None,
            faults,
            sync,
        )


class Holder(Protocol):
    @property
    def slots(self) -> frozenset[int]: ...

    @property
    def importing(self) -> frozenset[int]: ...


def take_set(
    server: LiveServer, folder: SetFolder, packing: Packing, on_progress: OnProgress | None
) -> ShardSet:
    """Fetches the snapshots into an empty folder, and tries again if slots move meanwhile."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return _take(server, folder, packing, on_progress)
        except Moving as error:
            notify(f"{error}. Trying again.")
            with suppress(Denied):  # The next attempt replaces the files.
                folder.store.delete(*folder.names())
            time.sleep(_RETRY_SECONDS)
    return _take(server, folder, packing, on_progress)


def _take(
    server: LiveServer, folder: SetFolder, packing: Packing, on_progress: OnProgress | None
) -> ShardSet:
    def report() -> None:
        if on_progress is not None:
            on_progress(sum(folder.sizes().values()) if folder.store.is_local else 0, None)

    before, name = masters_of(server), server.name
    shared = {slot for node in before for slot in (*node.migrating, *node.importing)}
    if shared and any(node.keys_imported is None for node in before):
        raise Moving(f"slots {slots_text(shared)} are in migration, which takes +info to watch", path=name)
    if shared and server.scans:
        raise Moving(f"slots {slots_text(shared)} are in migration, where a scan cannot read", path=name)
    masters = [node for node in before if node.slots or node.importing]
    jobs = [
        partial(_fetch, node, _source(server, node), shared, folder, number, packing)
        for number, node in enumerate(masters)
    ]
    fetched = in_processes(jobs, report)
    if [node for node in masters_of(server) if node.slots or node.importing] != masters:
        raise Moving("keys or slots moved between shards while they were being read", path=name)
    is_readable = all(each.is_readable for each in fetched)
    shards = list(settled(masters, fetched)) if is_readable else [each.shard for each in fetched]
    for shard in shards if is_readable else ():
        if shard.left_out:
            notify(
                f"{shard.source} has {counted(shard.left_out, 'key')} that another shard answers for, from a "
                f"migration. They stay in {shard.file}, and are no part of the dataset."
            )
    if shared:
        notify(
            f"Slots {slots_text(shared)} are in migration, but no key moved meanwhile; each is taken once."
        )
    found = as_set(shards, fetched, packing, is_scanned=server.scans)
    with folder.store.publish(folder.name_of(DESCRIPTION)) as file:
        file.write(found.as_json())
    return found


def _source(server: LiveServer, master: Node) -> LiveServer:
    """Chooses the node to read. A replica must have caught up, or its data could predate a migration."""
    if not server.reads_replicas:
        return _at(server, master)
    for replica in master.replicas:
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        with suppress(Unreachable), replica.server.connection() as connection:
            while (facts := connection.info("replication")).get("master_link_status") == "up":
                if int(facts["slave_repl_offset"]) >= master.offset:
                    return _at(server, replica)
                if time.monotonic() > deadline:
                    break
                time.sleep(_POLL_SECONDS)
    notify(f"No replica is up to date with {master.server.name}, so that master is read.")
    return _at(server, master)


def _at(server: LiveServer, node: Node) -> LiveServer:
    return replace(server, name=node.server.name, node=node.server.node)


def _fetch(
    master: Node, server: LiveServer, shared: set[int], folder: SetFolder, number: int, packing: Packing
) -> Fetched:
    warnings.simplefilter("ignore")
    placement, file_name = Placement(master.slots, shared), f"shard-{number:03}.rdb{packing.ending}"
    try:
        with (
            new_file(folder.store, folder.name_of(file_name), packing, replace=True) as file,
            server.connection() as connection,
        ):
            ahead_ms = connection.clock_ahead_ms()
            asked_ms, stream = now_ms(), server.snapshot(connection)
            # A diskless sync waits, forks and then answers; the other kind forks at once and answers late.
            taken_at_ms = now_ms() if isinstance(stream, Transfer) and stream.is_diskless else asked_ms
            reader = Reader(received := Received(stream, connection.name))
            keys, _, facts = copy = checked_copy(reader, file.write, placement)
    except Unreachable as error:
        if error.kind == "denied" or is_store_url(error.path or ""):
            raise
        cause = f"the shard with slots {slots_text(master.slots)} failed: {error.cause}"
        raise Incomplete(cause, path=error.path) from None
    shard = Shard(
        file=file_name,
        slots=slots_text(master.slots, SLOTS),
        source=connection.name,
        from_replica=server.node != master.server.node,
        taken_at_ms=snapshot_time_ms(facts, taken_at_ms, ahead_ms),
        keys=0 if keys is None else keys - placement.foreign_keys,
        left_out=placement.foreign_keys,
        bytes=file.bytes,
        sha256=file.sha256,
        db=placement.db,
        ranges=[],
    )
    return Fetched.of(shard, placement, copy, received.sync)


def settled(masters: Sequence[Holder], fetched: Sequence[Fetched]) -> Iterator[Shard]:
    """Keeps each key once. If two shards have it, the slot's owner wins, since clients get that copy."""
    pairs = list(zip(masters, fetched, strict=True))
    taken = {(db, key) for node, each in pairs for db, key, *_ in each.shared if slot_of(key) in node.slots}
    for node, each in pairs:
        doubles = []
        for db, key, start, end in each.shared:
            if (slot := slot_of(key)) in node.importing and (db, key) not in taken:
                taken.add((db, key))
            elif slot not in node.slots:
                doubles.append((start, end))
        edges = [
            each.extent[0],
            *(edge for hole in sorted(each.foreign + doubles) for edge in hole),
            each.extent[1],
        ]
        ranges = [(start, end) for start, end in zip(edges[::2], edges[1::2], strict=True) if start < end]
        shard = each.shard
        yield replace(
            shard, keys=shard.keys - len(doubles), left_out=shard.left_out + len(doubles), ranges=ranges
        )


def as_set(
    shards: list[Shard], fetched: Sequence[Fetched], packing: Packing, *, is_scanned: bool
) -> ShardSet:
    """During an upgrade the shards have different RDB versions. The newest can hold the others' records."""
    newest, headers = max(fetched, key=lambda each: each.header), {each.header for each in fetched}
    if newest.header.startswith(b"VALKEY") and any(b"REDIS0011" < each < b"VALKEY" for each in headers):
        raise Unsupported("the cluster mixes Valkey 9 with Redis 7.4 or later, and no RDB file holds both")
    times = [each.taken_at_ms for each in shards]
    aux = {
        f"{newest.family}-ver": newest.server_version,
        "ctime": str(min(times) // 1000),
        SHARDS: f"{counted(len(shards), 'shard')}, taken within {duration_text(max(times) - min(times))}",
        SCANNED: "1" if is_scanned else None,
    }
    opening, closing = (
        [newest.header, *(aux_record(name, text) for name, text in aux.items() if text)],
        list[bytes](),
    )
    for extra in _extras(fetched):
        (closing if not isinstance(extra, Function) and extra.after_keys else opening).append(
            extra_record(extra)
        )
    producer = newest.server_version and f"{newest.family.title()} {newest.server_version}"
    parts = [b"".join(each) for each in (opening, closing)]
    if packing.recipients:
        parts = [encrypted_bytes(each, packing.recipients) for each in parts]
    before_keys, after_keys = (base64.b64encode(each).decode() for each in parts)
    faults = [f"{each.shard.file}, {fault}" for each in fetched for fault in packing.shown(each.faults)][
        :LISTED_FAULTS
    ]
    is_readable = all(each.is_readable for each in fetched)
    sync = DISK if any(each.sync == DISK for each in fetched) else fetched[0].sync
    return ShardSet(
        producer,
        not is_scanned,
        shards,
        before_keys,
        after_keys,
        is_readable,
        faults,
        sync,
        bool(packing.recipients),
    )


def _extras(fetched: Sequence[Fetched]) -> list[Extra]:
    kept: dict[object, Extra] = {}
    for each in fetched:
        for extra in each.extras:
            identity = extra.library if isinstance(extra, Function) else (extra.module, extra.after_keys)
            if kept.setdefault(identity, extra) != extra:
                what = (
                    f"library {quoted(extra.library)}"
                    if isinstance(extra, Function)
                    else f"data of {extra.module}"
                )
                notify(f"{each.shard.source} has another {what} than an earlier shard, whose one counts.")
    return list(kept.values())
