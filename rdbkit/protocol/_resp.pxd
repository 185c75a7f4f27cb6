from rdbkit.kernels._buffer cimport Buffer, put, put_byte, put_unsigned


cdef inline int put_header(Buffer out, char mark, size_t count) except -1:
    put_byte(out, mark)
    put_unsigned(out, count)
    return put(out, b"\r\n", 2)
