"""Computes the CRC-64 of RDB files and DUMP payloads (Jones polynomial, reflected, starting from 0)."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache

_POLYNOMIAL = 0x95AC9329AC4BC9B5

# Importing anycrc takes as long as Python needs for a few times this many bytes, so a tiny file is spared it.
_bytes_left_for_python = 16 << 10


def crc64(data: bytes | memoryview, crc: int) -> int:
    global _bytes_left_for_python
    if len(data) >= _bytes_left_for_python:
        _bytes_left_for_python = 0
        return _compiled()(data, crc)
    _bytes_left_for_python -= len(data)
    return _in_python(data, crc)


@cache
def _compiled() -> Callable[[bytes | memoryview, int], int]:
    import anycrc

    return anycrc.Model("CRC64-REDIS").calc  # type: ignore[no-any-return]


def _in_python(data: bytes | memoryview, crc: int) -> int:
    table = _table()
    for byte in bytes(data):
        crc = table[crc & 0xFF ^ byte] ^ crc >> 8
    return crc


@cache
def _table() -> list[int]:
    table = [*range(256)]
    for _ in range(8):
        table = [each >> 1 ^ _POLYNOMIAL if each & 1 else each >> 1 for each in table]
    return table


def with_checksum(chunks: Iterable[bytes]) -> Iterator[bytes]:
    crc = 0
    for chunk in chunks:
        crc = crc64(chunk, crc)
        yield chunk
    yield crc.to_bytes(8, "little")
