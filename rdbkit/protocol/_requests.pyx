"""Reads a client's commands, as arrays of bulk strings or as inline lines.

hiredis reads replies: it knows no inline commands and no limits, and allocates for a count as soon as it
is claimed. Here memory follows the bytes that have arrived.
"""

cimport cython
from libc.stdint cimport uint8_t
from libc.string cimport memchr, memmove

from rdbkit.kernels._buffer cimport put
from rdbkit.kernels._span cimport left_in, take
from rdbkit.kernels._text cimport parse_canonical_integer

from rdbkit.errors import Damaged
from rdbkit.protocol.quoted_words import split_words

cdef enum:
    MAX_LINE_BYTES = 64 << 10
    UNTRUSTED_ARGUMENTS = 10
    UNTRUSTED_ARGUMENT_BYTES = 16 << 10
    ARGUMENT_OVERHEAD = 48
    INCOMPLETE = -2
    INVALID = -3


@cython.final
@cython.no_gc
cdef class RequestParser:
    """Raises Damaged with Redis's message for the fault. The stream cannot be read after that."""

    def __init__(self, int64_t max_arguments, int64_t max_argument_bytes):
        self.buffer = Buffer()
        self.max_arguments, self.max_argument_bytes = max_arguments, max_argument_bytes
        self.is_trusted = True

    @property
    def held_bytes(self):
        return self.buffer.size - self.used + self.argv_bytes

    @property
    def unread_bytes(self):
        return self.buffer.size - self.used

    def feed(self, bytes data not None):
        cdef size_t unread = self.buffer.size - self.used
        if self.used > unread:  # This test keeps a long backlog from being moved again and again.
            memmove(self.buffer.data, self.buffer.data + self.used, unread)
            self.buffer.size, self.used = unread, 0
        put(self.buffer, <char*>data, len(data))

    cpdef list next(self):
        """Returns the next whole command, or None until more bytes are fed."""
        cdef Span span = unread_by(self)
        argv = self.parse(&span)
        self.used = span.at - self.buffer.data
        if not left_in(&span):
            self.used = 0
            self.buffer.shrink()
        return argv

    cdef list parse(self, Span* span):
        cdef int64_t count
        while self.argv is None:
            if not left_in(span):
                return None
            if span.at[0] != b"*":
                if (words := read_inline(span)) is None or words:
                    return words
                continue
            count = read_header(span, "mbulk")
            if count == INCOMPLETE:
                return None
            if count == INVALID or count > self.max_arguments:
                raise Damaged("invalid multibulk length")
            if count > UNTRUSTED_ARGUMENTS and not self.is_trusted:
                raise Damaged("unauthenticated multibulk length")
            if count > 0:
                self.argv, self.missing = [], count
        if not self.read_arguments(span):
            return None
        argv, self.argv, self.argv_bytes = self.argv, None, 0
        return argv

    cdef bint read_arguments(self, Span* span) except -1:
        cdef Span ahead
        cdef int64_t size
        cdef const uint8_t* data
        while self.missing:
            ahead = span[0]
            size = read_header(&ahead, "bulk")
            if size == INCOMPLETE:
                return False
            if span.at[0] != b"$":
                raise Damaged(f"expected '$', got '{chr(span.at[0])}'")
            if not 0 <= size <= self.max_argument_bytes:
                raise Damaged("invalid bulk length")
            if size > UNTRUSTED_ARGUMENT_BYTES and not self.is_trusted:
                raise Damaged("unauthenticated bulk length")
            if left_in(&ahead) < <size_t>size + 2:
                return False
            data = take(&ahead, size + 2)
            if data[size] != b"\r" or data[size + 1] != b"\n":
                raise Damaged("invalid CRLF in request")
            self.argv.append(data[:size])
            self.argv_bytes += size + ARGUMENT_OVERHEAD
            self.missing -= 1
            span[0] = ahead
        return True


cdef inline int64_t read_header(Span* span, const char* kind) except? -1:
    """Returns the number after the `*` or `$`, or -1 for any negative number."""
    cdef size_t size = 0, left = min(left_in(span), <size_t>MAX_LINE_BYTES)
    cdef int64_t number
    while size < left and span.at[size] != b"\r":
        size += 1
    if size == MAX_LINE_BYTES:
        raise Damaged(f"too big {kind.decode()} count string")
    if size + 2 > left_in(span):
        return INCOMPLETE
    cdef const uint8_t* line = take(span, size + 2)
    return max(number, -1) if size and parse_canonical_integer(line + 1, size - 1, &number) else INVALID


cdef list read_inline(Span* span):
    cdef size_t reach = min(left_in(span), <size_t>MAX_LINE_BYTES + 1)
    cdef const uint8_t* end = <const uint8_t*>memchr(span.at, b"\n", reach)
    if end == NULL:
        if reach > MAX_LINE_BYTES:
            raise Damaged("too big inline request")
        return None
    cdef size_t size = end - span.at
    try:
        return split_words(take(span, size + 1)[:size])
    except ValueError:
        raise Damaged("unbalanced quotes in request") from None
