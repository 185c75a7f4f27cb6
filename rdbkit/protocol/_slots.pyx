"""Computes the cluster hash slot of a key."""

from libc.stdint cimport uint16_t
from libc.string cimport memchr

from binascii import crc_hqx

SLOTS = SLOT_COUNT

# Row n has the CRC of each byte followed by n zeros, so that four bytes take one step.
cdef uint16_t CRCS[4][256]
for zeros in range(4):
    CRCS[zeros][:] = [crc_hqx(bytes([byte]) + bytes(zeros), 0) for byte in range(256)]


cdef size_t slot_at(const uint8_t* key, size_t size) noexcept nogil:
    """If the key has a hash tag (text between its first `{` and the next `}`), only the tag is hashed."""
    cdef const uint8_t* end = key + size
    cdef const uint8_t* opening = <const uint8_t*>memchr(key, b"{", size)
    cdef const uint8_t* closing = NULL
    cdef uint16_t crc = 0
    if opening != NULL:
        closing = <const uint8_t*>memchr(opening, b"}", end - opening)
    if closing != NULL and closing > opening + 1:
        key, end = opening + 1, closing
    while end - key >= 4:
        crc = CRCS[3][key[0] ^ crc >> 8] ^ CRCS[2][key[1] ^ crc & 255] ^ CRCS[1][key[2]] ^ CRCS[0][key[3]]
        key += 4
    while key < end:
        crc = crc << 8 ^ CRCS[0][key[0] ^ crc >> 8]
        key += 1
    return crc % SLOT_COUNT


def slot_of(bytes key not None):
    return slot_at(key, len(key))
