"""Tracks how far a consumer group has read, and which entries each consumer has yet to acknowledge."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import Self

from sortedcontainers import SortedKeyList

from rdbkit import values
from server.core.arguments import INT64_MAX
from server.core.types.stream_ids import LAST_ID, joined, split

NEVER = -1

_GROUP_WEIGHT = 800
_CONSUMER_WEIGHT = 750
_DELIVERY_WEIGHT = 160
_BY_ID = attrgetter("id")


def capped(counter: int) -> int:
    """A counter stops at the largest number that a reply or a logged command can hold."""
    return min(counter, INT64_MAX)


@dataclass(slots=True, eq=False)
class Delivery:
    id: int
    # This is None after XNACK. It is a name, since the consumer itself would make a cycle.
    owner: bytes | None
    at_ms: int
    count: int
    turn: int  # This orders the deliveries of one millisecond, and the released ones.

    def place_in_line(self) -> tuple[bool, int, int]:
        return self.owner is not None, self.at_ms, self.turn


class PendingList:
    __slots__ = ("_deliveries",)

    def __init__(self) -> None:
        self._deliveries: SortedKeyList[Delivery, int] = SortedKeyList(key=_BY_ID)

    def __len__(self) -> int:
        return len(self._deliveries)

    def __getitem__(self, position: int) -> Delivery:
        return self._deliveries[position]

    def between(self, first: int = 0, last: int = LAST_ID) -> Iterator[Delivery]:
        return self._deliveries.irange_key(first, last)

    def find(self, id: int) -> Delivery | None:
        return next(self.between(id, id), None)

    def add(self, delivery: Delivery) -> None:
        self._deliveries.add(delivery)

    def remove(self, delivery: Delivery) -> None:
        self._deliveries.remove(delivery)


class Consumer:
    __slots__ = ("active_at_ms", "name", "pending", "seen_at_ms")

    def __init__(self, name: bytes, seen_at_ms: int) -> None:
        self.name, self.seen_at_ms, self.active_at_ms = name, seen_at_ms, NEVER
        self.pending = PendingList()

    def to_value(self) -> values.Consumer:
        ids = values.id_rows()
        for delivery in self.pending.between():
            ids.add(*split(delivery.id))
        return values.Consumer(self.name, self.seen_at_ms, self.active_at_ms, ids)


class Group:
    __slots__ = (
        *("_line", "_turns", "consumers", "counted_weight", "entries_read"),
        *("last_id", "name", "pending", "weight"),
    )

    def __init__(self, name: bytes, last_id: int, entries_read: int | None) -> None:
        self.name, self.last_id, self.entries_read = name, last_id, entries_read
        self.consumers: dict[bytes, Consumer] = {}
        self.pending = PendingList()
        self.weight = _GROUP_WEIGHT + len(name)
        self.counted_weight = 0  # The stream's weight includes this much of the group's weight.
        self._turns = 0
        self._line: SortedKeyList[Delivery, tuple[bool, int, int]] | None = None

    @classmethod
    def from_value(cls, value: values.Group) -> Self:
        entries_read = None if value.entries_read is None else capped(value.entries_read)
        made = cls(value.name, joined(*value.last_id), entries_read)
        owners: dict[values.StreamId, Consumer] = {}
        for each in value.consumers:
            consumer = made.add_consumer(each.name, each.seen_at_ms)
            consumer.active_at_ms = each.seen_at_ms if each.active_at_ms is None else each.active_at_ms
            owners.update(dict.fromkeys(each.pending, consumer))
        for id, at_ms, count in value.pending:
            made.deliver(joined(*id), owners.get(id), at_ms, count)
        for id in value.nacked:  # These are delivered again, to restore their order.
            if (delivery := made.pending.find(joined(*id))) is not None:
                made.deliver(delivery.id, None, delivery.at_ms, delivery.count)
        return made

    def to_value(self) -> values.Group:
        pending = values.pending_rows()
        for delivery in self.pending.between():
            pending.add(*split(delivery.id), delivery.at_ms, delivery.count)
        released = values.id_rows()
        for delivery in islice(self.longest_idle_first(), self.released) if self.released else ():
            released.add(*split(delivery.id))
        consumers = [consumer.to_value() for consumer in self.consumers_in_order()]
        return values.Group(self.name, split(self.last_id), self.entries_read, pending, consumers, released)

    @property
    def released(self) -> int:
        """Counts the pending IDs that have no owner."""
        return len(self.pending) - sum(len(consumer.pending) for consumer in self.consumers.values())

    def longest_idle_first(self) -> Iterator[Delivery]:
        """Released deliveries come first. Few groups need this order, so it is built on first use."""
        if self._line is None:
            self._line = SortedKeyList(self.pending.between(), key=Delivery.place_in_line)
        return iter(self._line)

    def consumers_in_order(self) -> list[Consumer]:
        return [self.consumers[name] for name in sorted(self.consumers)]

    def add_consumer(self, name: bytes, now_ms: int) -> Consumer:
        self.consumers[name] = consumer = Consumer(name, now_ms)
        self.weight += _CONSUMER_WEIGHT + len(name)
        return consumer

    def remove_consumer(self, consumer: Consumer) -> None:
        for delivery in consumer.pending.between():
            self.pending.remove(delivery)
            self._leave_line(delivery)
        del self.consumers[consumer.name]
        self.weight -= _CONSUMER_WEIGHT + len(consumer.name) + _DELIVERY_WEIGHT * len(consumer.pending)

    def deliver(self, id: int, consumer: Consumer | None, at_ms: int, count: int) -> Delivery:
        """Makes an ID pending for this consumer, or for nobody, whoever had it before."""
        owner, self._turns = None if consumer is None else consumer.name, self._turns + 1
        if (delivery := self.pending.find(id)) is None:
            delivery = Delivery(id, None, at_ms, count, self._turns)
            self.pending.add(delivery)
            self.weight += _DELIVERY_WEIGHT
        else:
            self._leave_line(delivery)
        if delivery.owner != owner:
            self._leave_owner(delivery)
            if consumer is not None:
                consumer.pending.add(delivery)
        delivery.owner, delivery.turn = owner, self._turns
        delivery.at_ms, delivery.count = at_ms, capped(count)
        if self._line is not None:
            self._line.add(delivery)
        return delivery

    def acknowledge(self, id: int) -> bool:
        if (delivery := self.pending.find(id)) is None:
            return False
        self.pending.remove(delivery)
        self._leave_owner(delivery)
        self._leave_line(delivery)
        self.weight -= _DELIVERY_WEIGHT
        return True

    def _leave_owner(self, delivery: Delivery) -> None:
        if delivery.owner is not None:
            self.consumers[delivery.owner].pending.remove(delivery)

    def _leave_line(self, delivery: Delivery) -> None:
        if self._line is not None:
            self._line.remove(delivery)
