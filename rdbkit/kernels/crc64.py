"""Computes the CRC-64 of RDB files and DUMP payloads (Jones polynomial, reflected, starting from 0)."""

from collections.abc import Callable, Iterable, Iterator

import anycrc

crc64: Callable[[bytes | memoryview, int], int] = anycrc.Model("CRC64-REDIS").calc


def with_checksum(chunks: Iterable[bytes]) -> Iterator[bytes]:
    crc = 0
    for chunk in chunks:
        crc = crc64(chunk, crc)
        yield chunk
    yield crc.to_bytes(8, "little")
