"""A seal is an annotation that vouches for the bytes just before it: `#SEAL:1:MS:LENGTH:CRC`."""

import re

from rdbkit.errors import BadChecksum, Unsupported

MARK = b"#SEAL:"
VERSION = 1

_SEAL = re.compile(rb"#SEAL:%d:\d{1,19}:(\d{1,18}):([0-9a-f]{16})\r\n" % VERSION)


def seal(now_ms: int, length: int, crc: int) -> bytes:
    return b"%b%d:%d:%d:%016x\r\n" % (MARK, VERSION, now_ms, length, crc)


def parse_seal(line: bytes) -> tuple[int, int]:
    """The length and the CRC."""
    if found := _SEAL.fullmatch(line):
        return int(found[1]), int(found[2], 16)
    if (versioned := re.match(rb"#SEAL:(\d{1,9}):", line)) and int(versioned[1]) > VERSION:
        raise Unsupported(
            f"a seal of version {int(versioned[1])} is newer than this rdbkit",
            hint="Upgrade rdbkit. If no newer one wrote this log, the seal is damaged.",
        )
    raise BadChecksum("a seal is damaged")
