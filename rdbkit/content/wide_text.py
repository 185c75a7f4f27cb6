"""Reads the UTF-16 that .NET, Java and Windows programs store, as a whole string or among other bytes."""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress

_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SAMPLE_BYTES = 4096


def wide_readings(data: bytes) -> Iterator[tuple[bytes, bool]]:
    """Yields the data as UTF-8, and whether that is certainly what it means.

    Text among other bytes can begin at any offset and have either byte order, so it has four readings.
    """
    if (text := _whole_text(data)) is not None:
        yield text, True
        if data.startswith(_MARKS):
            return
    for start in (0, 1):
        for codec in ("utf-16-le", "utf-16-be"):
            if (reading := codecs.decode(memoryview(data)[start:], codec, "replace").encode()) != text:
                yield reading, False


def _whole_text(data: bytes) -> bytes | None:
    """Without a mark, the high bytes are those that hardly vary."""
    sample = data[:_SAMPLE_BYTES]
    if data.startswith(_MARKS):
        codec = "utf-16"
    elif max(sample[1::2]) < 0x21 or sample[1::2].count(0) > len(sample) // 4:
        codec = "utf-16-le"
    elif max(sample[::2]) < 0x21 or sample[::2].count(0) > len(sample) // 4:
        codec = "utf-16-be"
    else:
        return None
    with suppress(UnicodeError):
        text = data.decode(codec).encode()
        return None if _CONTROL.search(text) else text
    return None
