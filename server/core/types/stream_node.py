"""Groups entries as Redis would in one listpack, because approximate trimming removes whole nodes."""

from copy import copy
from typing import Self, TypeAlias

from server.core.algorithms._numbers import parse_integer
from server.core.types.base import STRING_OVERHEAD
from server.core.types.stream_ids import LAST_PART, PART_BITS

Fields: TypeAlias = tuple[bytes, ...]  # Names and values alternate.

NODE_ENTRIES = 100
_NODE_BYTES = 4096
_FRAME_BYTES = 13  # This covers the listpack's header and end, two counts, and the mark after the names.
_FLAGS_BYTES = 2
# Each pair is a limit in bits, including the sign, and a size.
_INTEGER_BYTES = ((13, 3), (16, 4), (24, 5), (32, 6))

_EMPTY_WEIGHT = 280
_ENTRY_WEIGHT = 96
_POINTER_WEIGHT = 8


class Node:
    """Only live entries are held, but deleted ones go on counting towards the node's limits."""

    __slots__ = (
        "_appended",
        "_bytes",
        "_first_appended",
        "_names",
        "fields",
        "ids",
        "last_appended",
        "weight",
    )

    def __init__(self, first_id: int, first_fields: Fields) -> None:
        self.ids: list[int] = []
        self.fields: list[Fields] = []
        self._first_appended = self.last_appended = first_id
        self._names = names = first_fields[::2]
        self._appended = 0
        self._bytes = _FRAME_BYTES + _integer_bytes(len(names)) + sum(map(_string_bytes, names))
        self.weight = _EMPTY_WEIGHT + _strings_weight(names)

    def copy(self) -> Self:
        made = copy(self)
        made.ids, made.fields = self.ids.copy(), self.fields.copy()
        return made

    def first_id(self) -> int:
        return self.ids[0] if self.ids else 0

    def has_room(self, fields: Fields) -> bool:
        return self._appended < NODE_ENTRIES and self._bytes + sum(map(len, fields)) < _NODE_BYTES

    def append(self, id: int, fields: Fields) -> int:
        """Returns the weight gained."""
        if fields[::2] == self._names:
            shared = list(fields)
            shared[::2] = self._names
            fields, own = tuple(shared), fields[1::2]
            self._bytes += _integer_bytes(3 + len(own))
        else:
            own = fields
            self._bytes += _integer_bytes(len(own) // 2) + _integer_bytes(4 + len(own))
        self._bytes += (
            _FLAGS_BYTES
            + _difference_bytes((id >> PART_BITS) - (self._first_appended >> PART_BITS))
            + _difference_bytes(id - self._first_appended)
            + sum(map(_string_bytes, own))
        )
        self._appended += 1
        self.last_appended = id
        self.ids.append(id)
        self.fields.append(fields)
        self.weight += (gained := _entry_weight(fields, own))
        return gained

    def remove(self, start: int, stop: int) -> int:
        """Removes the entries at these positions, and returns the weight lost."""
        lost = sum(
            _entry_weight(fields, fields[1::2] if fields[::2] == self._names else fields)
            for fields in self.fields[start:stop]
        )
        del self.ids[start:stop], self.fields[start:stop]
        self.weight -= lost
        return lost


def _entry_weight(fields: Fields, unshared: Fields) -> int:
    return _ENTRY_WEIGHT + _POINTER_WEIGHT * len(fields) + _strings_weight(unshared)


def _strings_weight(strings: Fields) -> int:
    return STRING_OVERHEAD * len(strings) + sum(map(len, strings))


def _integer_bytes(number: int) -> int:
    if 0 <= number < 128:
        return 2
    bits = max(number, ~number).bit_length() + 1
    for most_bits, size in _INTEGER_BYTES:
        if bits <= most_bits:
            return size
    return 10


def _difference_bytes(difference: int) -> int:
    """Measures the lowest 64 bits of the difference, taken as a signed number."""
    difference &= LAST_PART
    return _integer_bytes(difference if difference <= LAST_PART >> 1 else difference - LAST_PART - 1)


def _string_bytes(text: bytes) -> int:
    """The size is exact only for strings that fit in a node. For longer strings it does not matter."""
    if (number := parse_integer(text)) is not None:
        return _integer_bytes(number)
    length = len(text)
    return length + (2 if length < 64 else 3 if length < 126 else 4)
