"""The cluster hash slot of a key."""

from binascii import crc_hqx

SLOTS = 16384


def slot_of(key: bytes) -> int:
    """If the key has something between its first `{` and the next `}`, that alone counts."""
    if (start := key.find(b"{") + 1) and (end := key.find(b"}", start)) > start:
        key = key[start:end]
    return crc_hqx(key, 0) % SLOTS
