"""Parses the counts and lengths of valid RESP quickly."""

from libc.stdint cimport uint8_t

from rdbkit.kernels._span cimport Span, left_in, little16


cdef enum:
    CRLF = 0x0A0D


cdef inline bint take_header(Span* span, uint8_t mark, size_t* number) noexcept:
    """Reads a count or length of up to four digits. Returns False for anything else."""
    cdef const uint8_t* line = span.at
    cdef size_t at = 2
    if left_in(span) < 7 or line[0] != mark or not 48 <= line[1] <= 57:
        return False
    number[0] = line[1] - 48
    while at < 5 and 48 <= line[at] <= 57:
        number[0] = 10 * number[0] + (line[at] - 48)
        at += 1
    span.at += at + 2
    return little16(line + at) == CRLF
