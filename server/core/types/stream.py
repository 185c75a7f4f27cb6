from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from itertools import chain, islice
from typing import Self, TypeAlias

from rdbkit import values
from rdbkit.rdb.read._packed import Packed
from rdbkit.rdb.write.encode_stream import FirstInNode
from server.core.arguments import pairs
from server.core.types._stream_node import Node, saved_nodes
from server.core.types.base import Collection
from server.core.types.stream_group import Group, capped
from server.core.types.stream_ids import LAST_ID, joined, split
from server.core.types.stream_producers import Producers

Fields: TypeAlias = tuple[bytes, ...]  # Names and values alternate.
Entry: TypeAlias = tuple[int, Fields]

_EMPTY_WEIGHT = 300
_USUAL_NODE_LIMITS = (100, 4096)


class Stream(Collection):
    """Only the first node can be empty, since Redis keeps a node that a trim has emptied entry by entry."""

    __slots__ = (
        *("entries_added", "groups", "last_id", "length"),
        *("max_deleted_id", "nodes", "producers", "weight"),
    )

    type_name = b"stream"

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.groups: dict[bytes, Group] = {}
        self.length = self.entries_added = self.last_id = self.max_deleted_id = 0
        self.weight = _EMPTY_WEIGHT
        self.producers: Producers | None = None

    @classmethod
    def from_value(cls, value: values.Stream) -> Self:
        made = cls()
        for id, fields in value.entries:
            made.append(joined(*id), tuple(chain.from_iterable(fields)))
        made._take_counters_and_groups(value)
        return made

    @classmethod
    def from_packed(cls, packed: Packed) -> Self:
        """Keeps the saved nodes, whatever the settings are now, as Redis does."""
        made, ending = cls(), values.Stream()

        def each_entry() -> Iterator[values.Entry]:
            nonlocal ending
            for part in packed.parts():
                assert isinstance(part, values.Stream)
                ending = part
                yield from part.entries

        entries = each_entry()
        for first_id, names, live, deleted, last_id, size in saved_nodes(packed):
            node = Node(first_id, tuple(word for name in names for word in (name, b"")))
            for id, fields in islice(entries, live):
                node.append(joined(*id), tuple(chain.from_iterable(fields)))
            node.count_deleted(deleted, last_id, size)
            if live or not made.nodes:
                made.nodes.append(node)
                made.weight += node.weight
                made.length += live
        next(entries, None)  # The last part can be without entries.
        made.last_id = made.top_id
        made._take_counters_and_groups(ending)
        return made

    def _take_counters_and_groups(self, part: values.Stream) -> None:
        self.last_id = max(self.last_id, joined(*part.last_id))
        self.max_deleted_id = joined(*part.max_deleted_id or (0, 0))
        self.entries_added = capped(max(part.entries_added or 0, self.length))
        for group in map(Group.from_value, part.groups):
            if part.entries_added is None and group.entries_read is None:
                group.entries_read = self.entries_up_to(group.last_id)
            self.add_group(group)
        if part.idempotency is not None:
            self.producers = Producers.from_value(part.idempotency)
            self.weight += self.producers.weight

    def to_value(self) -> values.Stream:
        return values.Stream(
            [
                (values.Entry if at else FirstInNode)(split(node.id_at(at)), list(pairs(node.fields_at(at))))
                for node in self.nodes
                for at in range(len(node))
            ],
            split(self.last_id),
            split(self.max_deleted_id),
            self.entries_added,
            [group.to_value() for group in self.groups_in_order()],
            None if self.producers is None else self.producers.to_value(),
        )

    def copy(self) -> Self:
        """Keeps the same nodes, so that the copy is trimmed as the original would be."""
        made = copy(self)
        made.nodes, made.groups = [node.copy() for node in self.nodes], {}
        for group in self.groups.values():
            made.weight -= group.counted_weight
            made.add_group(Group.from_value(group.to_value()))
        if self.producers is not None:
            made.producers = Producers.from_value(self.producers.to_value())
        return made

    def encoding(self) -> bytes:
        return b"stream"

    def is_gone(self) -> bool:
        return False

    @property
    def first_id(self) -> int:
        """Returns the ID of the oldest entry, or 0 if there is none."""
        return (self.nodes[0] or self.nodes[1]).id_at(0) if self.length else 0

    @property
    def top_id(self) -> int:
        """Returns the ID of the newest entry, or 0. `last_id` is higher if later entries were deleted."""
        return self.nodes[-1].id_at(len(self.nodes[-1]) - 1) if self.length else 0

    def append(self, id: int, fields: Fields, node_limits: tuple[int, int] = _USUAL_NODE_LIMITS) -> None:
        if not self.nodes or not (node := self.nodes[-1]).has_room(fields, node_limits):
            self.nodes.append(node := Node(id, fields))
            self.weight += node.weight
        self.weight += node.append(id, fields)
        self.length += 1
        self.entries_added = capped(self.entries_added + 1)
        self.last_id = id

    def find(self, id: int) -> Fields | None:
        place = self._place_of(id)
        return None if place is None else self.nodes[place[0]].fields_at(place[1])

    def between(self, first: int = 0, last: int = LAST_ID, *, backwards: bool = False) -> Iterator[Entry]:
        step = -1 if backwards else 1
        for number in range(max(self._node_for(first), 0), self._node_for(last) + 1)[::step]:
            node = self.nodes[number]
            for position in range(node.count_before(first), node.count_before(last + 1))[::step]:
                yield node.id_at(position), node.fields_at(position)

    def delete(self, id: int) -> bool:
        if (place := self._place_of(id)) is None:
            return False
        number, position = place
        self._remove_entries(self.nodes[number], position, position + 1)
        if not self.nodes[number]:
            self.weight -= self.nodes.pop(number).weight
        self.max_deleted_id = max(self.max_deleted_id, id)
        return True

    def trim(self, threshold: int, *, by_id: bool, whole_nodes: bool, limit: int) -> int:
        """Trims to a length or an ID, and returns how many entries were removed. `limit` 0 means none."""
        before, dropped = self.length, 0
        for node in self.nodes:
            surplus = node.count_before(threshold) if by_id else self.length - threshold
            if (not by_id and surplus <= 0) or 0 < limit < before - self.length + len(node):
                break
            if node.last_appended >= threshold if by_id else surplus < len(node):
                if not whole_nodes:
                    self._remove_entries(node, 0, surplus)
                break
            self.length -= len(node)
            self.weight -= node.weight
            dropped += 1
        del self.nodes[:dropped]
        return before - self.length

    def trim_singly(self, threshold: int, *, by_id: bool, limit: int, spares_needed: bool) -> list[int]:
        """Trims like `trim`, but spares or acknowledges the entries that groups need.

        Returns the removed IDs.
        """
        removed: list[int] = []
        visited = 0
        for node in self.nodes:
            if (not by_id and self.length <= threshold) or 0 < limit < len(removed) + len(node):
                break
            visited += 1
            is_last = node.last_appended >= threshold if by_id else self.length - len(node) < threshold
            position = 0
            for id in [*map(node.id_at, range(len(node)))]:
                if id >= threshold if by_id else self.length <= threshold:
                    break
                if spares_needed and self.is_needed(id):
                    position += 1
                else:
                    self.acknowledge_everywhere(id)
                    self._remove_entries(node, position, position + 1)
                    removed.append(id)
            if is_last:
                break
        self.weight -= sum(node.weight for node in self.nodes[:visited] if not node)
        self.nodes[:visited] = [node for node in self.nodes[:visited] if node]
        return removed

    def is_pending(self, id: int) -> bool:
        return any(group.pending.find(id) is not None for group in self.groups.values())

    def is_needed(self, id: int) -> bool:
        """Returns whether a group has yet to read or to acknowledge the entry."""
        return any(group.last_id < id for group in self.groups.values()) or self.is_pending(id)

    def acknowledge_everywhere(self, id: int) -> None:
        for group in self.groups.values():
            if group.acknowledge(id):
                self.reweigh(group)

    @contextmanager
    def changing_producers(self) -> Iterator[Producers]:
        self.producers = producers = self.producers or Producers()
        before = producers.weight
        yield producers
        self.weight += producers.weight - before

    def groups_in_order(self) -> list[Group]:
        return [self.groups[name] for name in sorted(self.groups)]

    def add_group(self, group: Group) -> None:
        self.groups[group.name] = group
        self.reweigh(group)

    def remove_group(self, name: bytes) -> None:
        self.weight -= self.groups.pop(name).counted_weight

    def reweigh(self, group: Group) -> None:
        """Call it after every change to the group."""
        self.weight += group.weight - group.counted_weight
        group.counted_weight = group.weight

    def advance(self, group: Group, id: int) -> None:
        """Records that the group has read its next entry."""
        if group.entries_read is not None and group.last_id >= self.first_id and self._is_whole_after(group):
            group.entries_read = capped(group.entries_read + 1)
        else:
            group.entries_read = self.entries_up_to(id)
        group.last_id = id

    def lag(self, group: Group) -> int | None:
        """Returns how many entries the group has yet to read, or None if the counters cannot tell."""
        if not self.length:
            return 0
        if max(group.last_id, self.max_deleted_id) < self.first_id:
            return self.length
        read = group.entries_read
        if read is None or not self._is_whole_after(group):
            read = self.entries_up_to(group.last_id)
        return None if read is None else self.entries_added - read

    def entries_up_to(self, id: int) -> int | None:
        """Counts the entries ever added up to this ID. That is known only at either end of the stream."""
        if not self.entries_added or (not self.length and id <= self.last_id):
            return self.entries_added
        if 0 < id < self.max_deleted_id or id > self.last_id:
            return None
        if id == self.last_id:
            return self.entries_added
        if self.max_deleted_id < self.first_id and id <= self.first_id:
            return self.entries_added - self.length + (1 if id == self.first_id else 0)
        return None

    def _is_whole_after(self, group: Group) -> bool:
        return not self.max_deleted_id or self.max_deleted_id < group.last_id

    def _node_for(self, id: int) -> int:
        """Returns the index of the last node that starts at or before the ID, or -1."""
        return bisect_right(self.nodes, id, key=Node.first_id) - 1

    def _place_of(self, id: int) -> tuple[int, int] | None:
        if (number := self._node_for(id)) < 0:
            return None
        node = self.nodes[number]
        position = node.count_before(id)
        return (number, position) if position < len(node) and node.id_at(position) == id else None

    def _remove_entries(self, node: Node, start: int, stop: int) -> None:
        self.weight -= node.remove(start, stop)
        self.length -= stop - start
