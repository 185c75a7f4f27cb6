from libc.stdint cimport uint8_t


cdef enum:
    PIECE_BYTES = 32 << 10
    LONGEST_CHARACTER = 4
    LONGEST_ESCAPE = 4
    ENTRY_BYTES = 8


cdef inline size_t room_to_escape(size_t size) noexcept:
    """A table entry is copied whole, so the last one needs spare room."""
    return LONGEST_ESCAPE * size + 2 * ENTRY_BYTES


cdef inline size_t room_for_piece(size_t size) noexcept:
    return room_to_escape(min(size, <size_t>PIECE_BYTES + 1))


cdef size_t escape_piece(uint8_t** out, const uint8_t* data, size_t size, bint in_quotes) noexcept
