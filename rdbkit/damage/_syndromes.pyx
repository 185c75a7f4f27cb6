"""Finds the small errors that explain a wrong CRC-64, by running its register backwards."""

from libc.stdint cimport int64_t, uint64_t

from rdbkit.kernels.crc64 import crc64


cdef extern from *:
    int trailing_zeros "__builtin_ctzll"(uint64_t) noexcept

cdef enum:
    # The register has 8 bytes, so at this stride any two neighbouring bytes are in it together once.
    STRIDE = 7

cdef uint64_t BACK[8][256]


cdef int fill_tables() except -1:
    """Computes, for each byte of the register, the register's value one stride of zero bytes earlier."""
    cdef uint64_t forward[256]
    cdef uint64_t shifted_out[256]
    cdef uint64_t register, low
    cdef int place, byte
    for byte in range(256):
        forward[byte] = crc64(bytes([byte]), 0)
        shifted_out[forward[byte] >> 56] = byte
    for place in range(8):
        for byte in range(256):
            register = <uint64_t>byte << 8 * place
            for _ in range(STRIDE):
                low = shifted_out[register >> 56]
                register = (register ^ forward[low]) << 8 | low
            BACK[place][byte] = register
    return 0


fill_tables()


def small_errors(uint64_t syndrome, int64_t size):
    """Returns each (offset, XOR pattern of 1 or 2 bytes) that changes the CRC of the data by `syndrome`."""
    cdef set found = set()
    cdef uint64_t earlier, pattern
    cdef int place, width
    cdef int64_t offset = size
    while syndrome and offset > 0:
        earlier = 0
        for place in range(8):
            earlier ^= BACK[place][syndrome >> 8 * place & 255]
        syndrome, offset = earlier, offset - STRIDE
        place = trailing_zeros(syndrome) // 8
        pattern = syndrome >> 8 * place
        if pattern < 1 << 16:
            width = 1 + (pattern > 255)
            if 0 <= offset + place <= size - width:
                found.add((offset + place, (<object>pattern).to_bytes(width, "little")))
    return sorted(found)
