"""Decides, before anything is written, whether a server has the memory for its share of a load."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from rdbkit.client.databases import databases_in_use
from rdbkit.errors import Denied, Refused, Unsupported
from rdbkit.io.inputs import Input
from rdbkit.rdb.losses import Ledger
from rdbkit.rdb.memory.holders import Holder
from rdbkit.rdb.read._records import Record
from rdbkit.rdb.read.reader import Reader
from rdbkit.rdb.targets import Target
from rdbkit.rdb.write.adapt import Adapter
from rdbkit.rdb.write.writer import Writer
from rdbkit.scratch import scratch_file
from rdbtool.common.units import size_text
from rdbtool.load.delivery import Delivery, Name
from rdbtool.load.destination import Destination
from rdbtool.load.memory_gauge import Gauge
from rdbtool.report._census import Census
from rdbtool.report.findings import Thresholds

_MARGIN = 1.05  # The estimate can be this far off.
_BUFFER_BYTES = 1 << 20


class _Size(NamedTuple):
    keys: int
    expiring: int


class _Weight(NamedTuple):
    key_bytes: int
    index_bytes: int
    buffer_bytes: int  # The server needs this for requests while they arrive.

    def needed(self, freed: int = 0) -> int:
        return max(round(_MARGIN * (self.key_bytes + self.index_bytes)) - freed, 0) + self.buffer_bytes


def require_room(delivery: Delivery, *, replaces: bool) -> None:
    """This needs the results of the delivery's survey."""
    destination = delivery.destination
    destination.wake()
    if (gauge := Gauge(destination.connection)).is_blind and delivery.has_keys:
        _require_nothing_to_evict(destination)
    if gauge.room is None or not delivery.has_keys:
        return
    held, target = _sizes_in(destination), destination.target
    if _weigh(delivery.dataset.reopened(), target, held).needed() <= gauge.room:
        return
    # Keys that are skipped or have expired take no memory. Keys that are replaced free some.
    conflicts = set(delivery.conflicts)
    written = (
        [each for each in records if replaces or (db, each.key) not in conflicts]
        for db, records in delivery.live_batches()
    )
    for db, count in Counter(db for db, _ in conflicts if replaces and db in held).items():
        held[db] = _Size(*(max(each - count, 0) for each in held[db]))
    with _as_dump(written, target) as dataset:
        needed = _weigh(dataset, target, held).needed(_memory_reused(delivery, conflicts) if replaces else 0)
    destination.wake()
    if needed > (room := max(gauge.room, 0)):
        is_evicting = destination.connection.info("memory").get("maxmemory_policy") != "noeviction"
        harm = "evict keys" if is_evicting else "refuse every client's writes"
        sizes = f"these keys need about {size_text(needed)}, and the server has {size_text(room)} free"
        hint = "Nothing was written. Raise maxmemory, or load fewer keys."
        raise Refused(
            f"{sizes}, so it would {harm}", path=destination.connection.name, hint=hint, remedy="allow_loss"
        )


def _require_nothing_to_evict(destination: Destination) -> None:
    """Without INFO, neither the free memory nor an eviction can be seen."""
    connection = destination.connection
    if connection.setting("maxmemory") == b"0" or connection.setting("maxmemory-policy") == b"noeviction":
        return
    destination.select(0)
    try:
        if not databases_in_use(connection):
            return
    except (Denied, Unsupported):
        pass
    cause = "this user cannot see whether the server would evict the keys that it holds to make room"
    hint = "Nothing was written. Grant the user +info."
    raise Refused(cause, path=connection.name, hint=hint, remedy="allow_loss")


def _sizes_in(destination: Destination) -> dict[int, _Size]:
    sizes = {}
    for name, text in destination.connection.info("keyspace").items():
        if name[2:].isdigit():
            counts = dict(each.split("=", 1) for each in text.split(","))
            sizes[int(name[2:])] = _Size(int(counts["keys"]), int(counts.get("expires", 0)))
    return sizes


def _weigh(dataset: Input, target: Target, held: Mapping[int, _Size]) -> _Weight:
    census = _census_of(dataset, target, 1)
    keys, expiring, key_bytes, index_bytes = Counter[int](), Counter[int](), 0, 0
    for (db, _), (count, _, _, expires, memory) in census.tallies.items():
        keys[db] += count
        expiring[db] += expires
        key_bytes += memory
    for db in keys:
        old = held.get(db, _Size(0, 0))
        grown = census.index_bytes(old.keys + keys[db], old.expiring + expiring[db])
        index_bytes += max(grown - census.index_bytes(*old), 0)
    largest = max((size for size, *_ in census.biggest.ranked()), default=0)
    return _Weight(key_bytes, index_bytes, min(_BUFFER_BYTES, 8 * key_bytes) + 2 * largest)


@contextmanager
def _as_dump(batches: Iterable[list[Record]], target: Target) -> Iterator[Input]:
    with scratch_file() as file:
        writer = Writer(file.write, Adapter(target, Ledger()), created_at_ms=None)
        for records in batches:
            writer.add_all(records)
        writer.finish()
        file.seek(0)
        yield Input(file, "the keys to write")


def _census_of(dataset: Input, target: Target, ranked_keys: int) -> Census:
    census = Census(Holder(target, is_loaded=True), ranked_keys, [0], 0, Thresholds())
    Reader(dataset).visit(census)
    return census


def _memory_reused(delivery: Delivery, conflicts: set[Name]) -> int:
    """The memory of an old key counts only toward its own new value, since others may be written first."""
    destination, total = delivery.destination, 0
    for db, records in delivery.live_batches():
        if not (replacing := [each for each in records if (db, each.key) in conflicts]):
            continue
        with _as_dump([replacing], destination.target) as dataset:
            ranked = _census_of(dataset, destination.target, len(replacing)).heaviest.ranked()
        new_sizes = {key: size for size, _, key, *_ in ranked}
        destination.select(db)
        old_sizes = destination.connection.call_all(("MEMORY", "USAGE", key) for key in new_sizes)
        sizes = zip(old_sizes, new_sizes.values(), strict=True)
        total += sum(min(old, new) for old, new in sizes if isinstance(old, int))
    return total
