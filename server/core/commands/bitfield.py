"""Implements BITFIELD, which treats a string as integers of any width at any bit offset."""

from collections.abc import Sequence
from typing import NamedTuple

from server.core.arguments import INT64_MAX, Options, bounded, integer
from server.core.commands.bitmaps import bit_offset, read_bits
from server.core.commands.strings import editable
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error
from server.core.session import Session

_OPERAND_COUNTS = {b"get": 2, b"set": 3, b"incrby": 3}
_WIDEST = {b"i": 64, b"u": 63}
_BAD_TYPE = "Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is."


class _Field(NamedTuple):
    offset: int
    width: int
    lowest: int  # This is 0 for an unsigned field.

    @property
    def highest(self) -> int:
        return self.lowest + (1 << self.width) - 1

    @property
    def stop_byte(self) -> int:
        return (self.offset + self.width + 7) // 8

    def wrapped(self, number: int) -> int:
        return (number - self.lowest) % (1 << self.width) + self.lowest

    def read(self, value: bytes | bytearray) -> int:
        return self.wrapped(read_bits(value, self.offset, self.width))

    def replace(self, data: bytearray, old: int, new: int) -> None:
        first, stop = self.offset // 8, self.stop_byte
        flips = (old ^ new) % (1 << self.width) << (8 * stop - self.offset - self.width)
        data[first:stop] = (int.from_bytes(data[first:stop]) ^ flips).to_bytes(stop - first)


class _Operation(NamedTuple):
    verb: bytes
    field: _Field
    operand: int
    overflow: bytes

    def outcome(self, old: int) -> int | None:
        """Returns the field's new value, or None if it overflows under OVERFLOW FAIL."""
        field = self.field
        if self.verb == b"get":
            return old
        number = old + self.operand if self.verb == b"incrby" else self.operand
        if field.lowest <= number <= field.highest:
            return number
        if self.overflow != b"sat":
            return field.wrapped(number) if self.overflow == b"wrap" else None
        # Redis compares in 64 bits, where these numbers look large. Its AOF must replay to the same data
        # here.
        seems_large = self.verb == b"set" and (not field.lowest or field.highest - number > INT64_MAX)
        return field.highest if number > field.highest or seems_large else field.lowest


@command("bitfield")
def bitfield(c: Session, key: bytes, *arguments: bytes) -> Reply:
    operations = _operations(c, arguments)
    if not (length := _length_written(operations)):
        return _read(c, key, operations)
    value = c.db.fetch(key, bytes) or b""
    grows, changes = len(value) < length, 0
    data = editable(value, length)
    replies = []
    for operation in operations:
        old = operation.field.read(data)
        new = operation.outcome(old)
        if new is not None and (new != old or (grows and operation.verb != b"get")):
            operation.field.replace(data, old, new)
            changes += 1
        replies.append(old if operation.verb == b"set" and new is not None else new)
    if grows or changes:
        c.db.changed(key, data, changes or 1)
    return replies


@command("bitfield_ro")
def bitfield_ro(c: Session, key: bytes, *arguments: bytes) -> Reply:
    operations = _operations(c, arguments)
    if _length_written(operations):
        raise ReplyError("BITFIELD_RO only supports the GET subcommand")
    return _read(c, key, operations)


def _read(c: Session, key: bytes, operations: list[_Operation]) -> Reply:
    value = c.db.read(key, bytes) or b""
    return [operation.field.read(value) for operation in operations]


def _length_written(operations: list[_Operation]) -> int:
    return max((operation.field.stop_byte for operation in operations if operation.verb != b"get"), default=0)


def _operations(c: Session, arguments: Sequence[bytes]) -> list[_Operation]:
    operations, overflow, options = [], b"wrap", Options(arguments)
    for word in options:
        if word == b"overflow":
            if (overflow := options.operand().lower()) not in (b"wrap", b"sat", b"fail"):
                raise ReplyError("Invalid OVERFLOW type specified")
        elif word in _OPERAND_COUNTS:
            kind, position, *amount = options.operands(_OPERAND_COUNTS[word])
            field = _field(c, kind, position)
            operations.append(_Operation(word, field, integer(amount[0]) if amount else 0, overflow))
        else:
            raise syntax_error()
    return operations


def _field(c: Session, kind: bytes, position: bytes) -> _Field:
    width = bounded(kind[1:], 1, _WIDEST.get(kind[:1], 0), _BAD_TYPE)
    offset = bit_offset(c, position.removeprefix(b"#"), width if position.startswith(b"#") else 1)
    return _Field(offset, width, -(1 << width - 1) if kind.startswith(b"i") else 0)
