"""Holds a stream ID as one number, with the milliseconds above the sequence, so that IDs sort and count."""

from rdbkit.values import StreamId

PART_BITS = 64
LAST_PART = (1 << PART_BITS) - 1
LAST_ID = (1 << 2 * PART_BITS) - 1


def joined(ms: int, seq: int) -> int:
    return ms << PART_BITS | seq


def split(id: int) -> StreamId:
    return StreamId(id >> PART_BITS, id & LAST_PART)


def id_text(id: int) -> bytes:
    return b"%d-%d" % (id >> PART_BITS, id & LAST_PART)
