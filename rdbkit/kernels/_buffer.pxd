from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, strlen


cdef enum:
    NEVER_FULL = 1 << 30  # This is the threshold of a Sink that only collects the output of a run.


cdef class Buffer:
    cdef uint8_t* data
    cdef size_t size
    cdef size_t capacity

    cdef int grow(self, size_t extra) except -1 nogil
    cdef int shrink(self) except -1 nogil
    cdef bytes to_bytes(self)


cdef class Sink(Buffer):
    cdef object write_through
    cdef size_t threshold
    cdef readonly uint64_t drained

    cpdef int drain(self) except -1
    cdef int stream(self, const uint8_t* data, size_t size) except -1 nogil
    cdef int pass_on(self, const uint8_t* data, size_t size) except -1
    cpdef int write(self, object body) except -1


cdef class Spool(Sink):
    cdef object file

    cpdef object finish(self)


cdef inline uint8_t* room(Buffer buffer, size_t count) except NULL nogil:
    """Returns where `count` more bytes may be written. The caller adds what it used to `size`."""
    if count > buffer.capacity - buffer.size:
        buffer.grow(count)
    return buffer.data + buffer.size


cdef inline int put(Buffer buffer, const void* data, size_t count) except -1 nogil:
    memcpy(room(buffer, count), data, count)
    buffer.size += count
    return 0


cdef inline int put_byte(Buffer buffer, uint8_t byte) except -1 nogil:
    room(buffer, 1)[0] = byte
    buffer.size += 1
    return 0


cdef inline int put_literal(Buffer buffer, const char* text) except -1 nogil:
    return put(buffer, text, strlen(text))


cdef inline int put_little(Buffer buffer, uint64_t number, int width) except -1 nogil:
    cdef uint8_t* out = room(buffer, width)
    cdef int i
    for i in range(width):
        out[i] = <uint8_t>(number >> 8 * i)
    buffer.size += width
    return 0


cdef inline int put_big(Buffer buffer, uint64_t number, int width) except -1 nogil:
    cdef uint8_t* out = room(buffer, width)
    cdef int i
    for i in range(width):
        out[i] = <uint8_t>(number >> 8 * (width - 1 - i))
    buffer.size += width
    return 0


cdef inline uint8_t* digits_before(uint8_t* end, uint64_t number) noexcept nogil:
    """Writes a number's digits backwards from `end`, which needs 20 bytes before it. Returns their start."""
    cdef unsigned int four
    while number >= 10000:  # Take four digits at a time, since 64-bit divisions are slow.
        four = number % 10000
        number //= 10000
        end -= 4
        end[0], end[1] = 48 + four // 1000, 48 + four // 100 % 10
        end[2], end[3] = 48 + four // 10 % 10, 48 + four % 10
    four = number
    end[-4], end[-3] = 48 + four // 1000, 48 + four // 100 % 10
    end[-2], end[-1] = 48 + four // 10 % 10, 48 + four % 10
    return end - 1 - (four >= 10) - (four >= 100) - (four >= 1000)


cdef inline int put_unsigned(Buffer buffer, uint64_t number) except -1 nogil:
    cdef uint8_t digits[40]
    cdef uint8_t* start = digits_before(digits + 20, number)
    memcpy(room(buffer, 20), start, 20)  # A copy of a fixed size compiles to moves, not a call.
    buffer.size += digits + 20 - start
    return 0


cdef inline int put_signed(Buffer buffer, int64_t number) except -1 nogil:
    if number >= 0:
        return put_unsigned(buffer, number)
    put_byte(buffer, b"-")
    return put_unsigned(buffer, 0 - <uint64_t>number)


cdef inline int drain_if_full(Sink sink) except -1 nogil:
    if sink.size >= sink.threshold:
        with gil:
            sink.drain()
    return 0
