"""Writes seals. A seal is an annotation with a checksum of the bytes before it: `#SEAL:1:MS:LENGTH:CRC`."""

import re

from rdbkit.errors import BadChecksum, Error, Unsupported
from rdbkit.kernels.crc64 import crc64

MARK = b"#SEAL:"
VERSION = 1
LINE = re.compile(MARK + rb"\d+:\d+:\d+:\w{16}\r\n")


def seal(now_ms: int, length: int, crc: int) -> bytes:
    """`crc` covers the sealed bytes. The seal's CRC continues over its own fields, so they are checked."""
    fields = b"%b%d:%d:%d:" % (MARK, VERSION, now_ms, length)
    return b"%b%016x\r\n" % (fields, crc64(fields, crc))


def unreadable_seal(line: bytes) -> Error:
    if (versioned := re.match(rb"#SEAL:(\d{1,9}):", line)) and int(versioned[1]) > VERSION:
        return Unsupported(
            f"a seal of version {int(versioned[1])} is newer than this rdbkit",
            hint="Upgrade rdbkit. If no newer rdbkit wrote this AOF, the seal is damaged.",
        )
    return BadChecksum("a seal is damaged")
