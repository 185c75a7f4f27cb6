"""Implements the bitmap commands. Bit 0 is the highest bit of the first byte."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain

from server.core.arguments import bounded, integer
from server.core.commands.strings import editable
from server.core.registry import command
from server.core.replies import Reply, ReplyError, syntax_error
from server.core.session import Session

_PIECE_BYTES = 1 << 14  # An integer of this size stays in the CPU cache.
_FIRST_PIECE_BYTES = 64
_UNIT_BITS = {b"bit": 1, b"byte": 8}
_FIRST_AGAINST_OTHERS = (b"diff", b"diff1", b"andor")
_INVERTED = bytes(reversed(range(256)))


def bit_offset(c: Session, text: bytes, unit_bits: int = 1) -> int:
    highest = (8 * c.engine.max_string_bytes - 1) // unit_bits
    return unit_bits * bounded(text, 0, highest, "bit offset is not an integer or out of range")


def read_bits(value: bytes | bytearray, offset: int, width: int) -> int:
    """Returns the bits as an unsigned number. Bits past the end of the string are zeros."""
    first, stop = offset // 8, (offset + width + 7) // 8
    covering = int.from_bytes(value[first:stop].ljust(stop - first, b"\0"))
    return covering >> (8 * stop - offset - width) & ((1 << width) - 1)


@command("getbit")
def getbit(c: Session, key: bytes, position: bytes) -> Reply:
    offset = bit_offset(c, position)
    return read_bits(c.db.read(key, bytes) or b"", offset, 1)


@command("setbit")
def setbit(c: Session, key: bytes, position: bytes, digit: bytes) -> Reply:
    offset = bit_offset(c, position)
    bit = bounded(digit, 0, 1, "bit is not an integer or out of range")
    value = c.db.fetch(key, bytes) or b""
    old = read_bits(value, offset, 1)
    if bit != old or offset // 8 >= len(value):
        data = editable(value, offset // 8 + 1)
        data[offset // 8] ^= (bit ^ old) << (7 - offset % 8)
        c.db.changed(key, data)
    return old


@command("bitcount")
def bitcount(c: Session, key: bytes, *arguments: bytes) -> Reply:
    if len(arguments) not in (0, 2, 3):
        raise syntax_error()
    start, end = map(integer, arguments[:2]) if arguments else (0, -1)
    unit_bits = _unit_bits(arguments)
    value = c.db.read(key, bytes) or b""
    if end < start < 0:
        return 0
    pieces = _pieces(_offsets(value, start, end, unit_bits))
    return sum(read_bits(value, offset, width).bit_count() for offset, width in pieces)


@command("bitpos")
def bitpos(c: Session, key: bytes, digit: bytes, *arguments: bytes) -> Reply:
    if (bit := integer(digit)) not in (0, 1):
        raise ReplyError("The bit argument must be 1 or 0.")
    if len(arguments) > 3:
        raise syntax_error()
    start = integer(arguments[0]) if arguments else 0
    unit_bits = _unit_bits(arguments)
    has_end = len(arguments) > 1
    end = integer(arguments[1]) if has_end else -1
    if (value := c.db.read(key, bytes)) is None:
        return -1 if bit else 0
    offsets = _offsets(value, start, end, unit_bits)
    for offset, width in _pieces(offsets):
        if found := read_bits(value, offset, width) ^ (0 if bit else (1 << width) - 1):
            return offset + width - found.bit_length()
    # With no end given, the string is taken to go on with zeros.
    return -1 if bit or has_end or not offsets else offsets.stop


def _unit_bits(arguments: Sequence[bytes]) -> int:
    """Reads the unit from `start end [BIT | BYTE]`."""
    unit = arguments[2].lower() if len(arguments) > 2 else b"byte"
    if unit not in _UNIT_BITS:
        raise syntax_error()
    return _UNIT_BITS[unit]


def _offsets(value: bytes, start: int, end: int, unit_bits: int) -> range:
    """Unlike in a list, an end that lies before the beginning means the first unit."""
    units = 8 * len(value) // unit_bits
    start, end = (max(index + units, 0) if index < 0 else index for index in (start, end))
    return range(start * unit_bits, min(end + 1, units) * unit_bits)


def _pieces(offsets: range) -> Iterator[tuple[int, int]]:
    """Yields offsets and widths. The pieces start small, so that a search that ends early is cheap."""
    offset, width = offsets.start, 8 * _FIRST_PIECE_BYTES
    while offset < offsets.stop:
        stop = min(offset - offset % 8 + width, offsets.stop)
        yield offset, stop - offset
        offset, width = stop, min(2 * width, 8 * _PIECE_BYTES)


def _in_any(numbers: Iterator[int]) -> int:
    return reduce(operator.or_, numbers, 0)


def _in_exactly_one(numbers: Iterator[int]) -> int:
    seen = repeated = 0
    for number in numbers:
        repeated |= seen & number
        seen |= number
    return seen ^ repeated


_OPERATORS: dict[bytes, Callable[[int, Iterator[int]], int]] = {
    b"and": lambda first, others: reduce(operator.and_, others, first),
    b"or": lambda first, others: reduce(operator.or_, others, first),
    b"xor": lambda first, others: reduce(operator.xor, others, first),
    b"diff": lambda first, others: first & ~_in_any(others),
    b"diff1": lambda first, others: ~first & _in_any(others),
    b"andor": lambda first, others: first & _in_any(others),
    b"one": lambda first, others: _in_exactly_one(chain([first], others)),
}


@command("bitop")
def bitop(c: Session, operation: bytes, destination: bytes, *keys: bytes) -> Reply:
    operation = operation.lower()
    if operation != b"not" and operation not in _OPERATORS:
        raise syntax_error()
    if operation == b"not" and len(keys) > 1:
        raise ReplyError("BITOP NOT must be called with a single source key.")
    if operation in _FIRST_AGAINST_OTHERS and len(keys) < 2:
        raise ReplyError(f"BITOP {operation.upper().decode()} must be called with at least two source keys.")
    values = [c.db.read(key, bytes) or b"" for key in keys]
    result = values[0].translate(_INVERTED) if operation == b"not" else _combined(operation, values)
    if result:
        c.db.put(destination, result)
    else:
        c.db.remove(destination)
    return len(result)


def _combined(operation: bytes, values: list[bytes]) -> bytearray:
    result = bytearray(max(map(len, values)))
    stop = min(map(len, values)) if operation == b"and" else len(result)
    for at in range(0, stop, _PIECE_BYTES):
        values[1:] = [value for value in values[1:] if len(value) > at]
        # The lowest byte comes first, so that a short piece behaves as if it ended in zeros.
        numbers = (int.from_bytes(value[at : at + _PIECE_BYTES], "little") for value in values)
        size = min(_PIECE_BYTES, stop - at)
        result[at : at + size] = _OPERATORS[operation](next(numbers), numbers).to_bytes(size, "little")
    return result
