"""The CRC-64 of RDB files and DUMP payloads (Jones polynomial, reflected, starting from 0)."""

from collections.abc import Callable

import anycrc

crc64: Callable[[bytes | memoryview, int], int] = anycrc.Model("CRC64-REDIS").calc
