"""Parses the arguments of commands, with the same errors as Redis."""

import math
import re
from collections.abc import Iterator, Sequence

from rdbkit.errors import Unsupported
from rdbkit.kernels._filter import glob_filter
from server.core.algorithms._numbers import parse_extended, parse_float, parse_integer
from server.core.replies import ReplyError, syntax_error

INT64_MAX = (1 << 63) - 1
INT64_MIN = -(1 << 63)
INT32_MAX = (1 << 31) - 1
UINT64_MAX = (1 << 64) - 1

_LOOSE_NUMBER = re.compile(rb"(\s*[+-]?)0*(\d{1,20})")


def integer(text: bytes | bytearray, complaint: str = "value is not an integer or out of range") -> int:
    if (number := parse_integer(text)) is None:
        raise ReplyError(complaint)
    return number


def bounded(text: bytes, lowest: int, highest: int = INT64_MAX, complaint: str | None = None) -> int:
    number = integer(text) if complaint is None else integer(text, complaint)
    if not lowest <= number <= highest:
        raise ReplyError(complaint or f"value is out of range, value must between {lowest} and {highest}")
    return number


def not_negative(text: bytes, complaint: str = "value is out of range, must be positive") -> int:
    return bounded(text, 0, complaint=complaint)


def parse_unsigned(text: bytes) -> int | None:
    """Accepts leading spaces, signs and zeros, and wraps negatives, as Redis's use of strtoull does."""
    if (number := parse_integer(text)) is not None:
        return number if number >= 0 else None
    if (found := _LOOSE_NUMBER.fullmatch(text)) is None or int(found[2]) > UINT64_MAX:
        return None
    return int(found[1] + found[2]) & UINT64_MAX


def real(text: bytes, complaint: str = "value is not a valid float") -> float:
    if (number := parse_float(text)) is None:
        raise ReplyError(complaint)
    return number


def timeout_from_seconds(text: bytes, now_ms: int) -> int:
    if (milliseconds := parse_extended(text, 1000)) is None:
        raise ReplyError("timeout is not a float or out of range")
    if milliseconds > INT64_MAX:
        raise ReplyError("timeout is out of range")
    return _timeout(math.ceil(max(milliseconds, -1)), now_ms)


def timeout_from_milliseconds(text: bytes, now_ms: int) -> int:
    return _timeout(integer(text, "timeout is not an integer or out of range"), now_ms)


def _timeout(milliseconds: int, now_ms: int) -> int:
    if milliseconds < 0:
        raise ReplyError("timeout is negative")
    if milliseconds > INT64_MAX - now_ms:
        raise ReplyError("timeout is out of range")
    return milliseconds


def span(start: int, stop: int, length: int) -> range:
    """Turns inclusive indexes into the positions that exist. Negative indexes count from the end."""
    start = max(start + length, 0) if start < 0 else start
    stop = stop + length if stop < 0 else stop
    return range(start, min(stop + 1, length)) if start <= stop else range(0)


def pairs(arguments: Sequence[bytes]) -> Iterator[tuple[bytes, bytes]]:
    return zip(arguments[::2], arguments[1::2], strict=True)


def matching(pattern: bytes, names: Sequence[bytes]) -> list[bytes]:
    try:
        return glob_filter(pattern, names)
    except Unsupported as error:
        raise ReplyError(error.cause) from None


def multi_pop(arguments: Sequence[bytes], ends: tuple[bytes, bytes]) -> tuple[Sequence[bytes], bytes, int]:
    """Parses `numkeys key... END [COUNT n]` into the keys, END in lower case, and the count."""
    number = bounded(arguments[0], 1, complaint="numkeys should be greater than 0")
    if number + 1 >= len(arguments) or (end := arguments[number + 1].lower()) not in ends:
        raise syntax_error()
    count, options = None, Options(arguments[number + 2 :])
    for word in options:
        if word != b"count" or count is not None:
            raise syntax_error()
        count = bounded(options.operand(), 1, complaint="count should be greater than 0")
    return arguments[1 : number + 1], end, count or 1


class Options:
    """Iterating yields each option's name in lower case. The caller takes the operands in between."""

    def __init__(self, arguments: Sequence[bytes]) -> None:
        self._arguments = arguments
        self.position = 0

    def __iter__(self) -> Iterator[bytes]:
        while self.position < len(self._arguments):
            self.position += 1
            yield self._arguments[self.position - 1].lower()

    @property
    def left(self) -> int:
        return len(self._arguments) - self.position

    @property
    def latest(self) -> bytes:
        """Returns the last argument that was taken, in the client's spelling."""
        return self._arguments[self.position - 1]

    def operand(self) -> bytes:
        if self.position == len(self._arguments):
            raise syntax_error()
        self.position += 1
        return self._arguments[self.position - 1]

    def operands(self, count: int) -> Sequence[bytes]:
        if count > self.left:
            raise syntax_error()
        self.position += count
        return self._arguments[self.position - count : self.position]
