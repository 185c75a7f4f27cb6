"""A seal is an annotation that vouches for the bytes just before it: `#SEAL:1:MS:LENGTH:CRC`."""

import re

from rdbkit.errors import BadChecksum, Error, Unsupported

MARK = b"#SEAL:"
VERSION = 1


def seal(now_ms: int, length: int, crc: int) -> bytes:
    return b"%b%d:%d:%d:%016x\r\n" % (MARK, VERSION, now_ms, length, crc)


def unreadable_seal(line: bytes) -> Error:
    if (versioned := re.match(rb"#SEAL:(\d{1,9}):", line)) and int(versioned[1]) > VERSION:
        return Unsupported(
            f"a seal of version {int(versioned[1])} is newer than this rdbkit",
            hint="Upgrade rdbkit. If no newer one wrote this log, the seal is damaged.",
        )
    return BadChecksum("a seal is damaged")
