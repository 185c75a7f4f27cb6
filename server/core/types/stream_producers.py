"""Remembers each producer's latest entries, so that a repeated XADD adds nothing."""

from collections import OrderedDict
from typing import Self

from rdbkit import values
from server.core.types.stream_group import capped
from server.core.types.stream_ids import PART_BITS, joined, split

_PRODUCER_WEIGHT = 450
_RECORD_WEIGHT = 180
_PRODUCERS_AGED_IN_PASSING = 2


class Producers:
    """Records are oldest first, and so are the producers, by their latest record."""

    __slots__ = ("added", "duplicates", "duration_seconds", "max_size", "records", "weight")

    def __init__(self) -> None:
        unused = values.Idempotency()
        self.duration_seconds, self.max_size = unused.duration_seconds, unused.max_size
        self.records: OrderedDict[bytes, OrderedDict[bytes, int]] = OrderedDict()
        self.added = self.duplicates = self.weight = 0

    @classmethod
    def from_value(cls, value: values.Idempotency) -> Self:
        made = cls()
        made.duration_seconds, made.max_size = value.duration_seconds, value.max_size
        for producer, records in value.producers.items():
            for name, id in records:
                made.record(producer, name, joined(*id))
        made.added, made.duplicates = capped(value.added), capped(value.duplicates)
        return made

    def to_value(self) -> values.Idempotency:
        producers = {
            producer: [(name, split(id)) for name, id in self.records[producer].items()]
            for producer in sorted(self.records)
        }
        return values.Idempotency(
            self.duration_seconds, self.max_size, producers, self.added, self.duplicates
        )

    @property
    def is_in_use(self) -> bool:
        unused = values.Idempotency()
        limits = (self.duration_seconds, self.max_size)
        return bool(self.added or self.records) or limits != (unused.duration_seconds, unused.max_size)

    def find(self, producer: bytes, name: bytes) -> int | None:
        return self.records[producer].get(name) if producer in self.records else None

    def record(self, producer: bytes, name: bytes, id: int) -> None:
        if self.find(producer, name) is not None:
            self._forget(producer, name)
        if producer not in self.records:
            self.records[producer] = OrderedDict()
            self.weight += _PRODUCER_WEIGHT + len(producer)
        self.records.move_to_end(producer)
        records = self.records[producer]
        records[name] = id
        self.weight += _RECORD_WEIGHT + len(name)
        self.added = capped(self.added + 1)
        if len(records) > self.max_size:
            self._forget(producer, next(iter(records)))

    def forget_aged(self, producer: bytes, now_ms: int) -> None:
        """Drops the expired records of this producer, and of the few that have been idle for longest."""
        self._age(producer, now_ms)
        for _ in range(_PRODUCERS_AGED_IN_PASSING):
            self._age(next(iter(self.records), producer), now_ms)

    def clear(self) -> None:
        self.records, self.weight = OrderedDict(), 0

    def _age(self, producer: bytes, now_ms: int) -> None:
        while records := self.records.get(producer):
            name, id = next(iter(records.items()))
            if id >> PART_BITS > now_ms - 1000 * self.duration_seconds:
                return
            self._forget(producer, name)

    def _forget(self, producer: bytes, name: bytes) -> None:
        del self.records[producer][name]
        self.weight -= _RECORD_WEIGHT + len(name)
        if not self.records[producer]:
            del self.records[producer]
            self.weight -= _PRODUCER_WEIGHT + len(producer)
