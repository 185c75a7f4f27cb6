from rdbkit.kernels._buffer cimport Buffer


cdef class Output(Buffer):
    cdef public size_t limit
    cdef Buffer promises

    cdef int promise(self, size_t start, bint is_reply) except -1


cdef int put_reply(Output out, object reply, bint resp3) except -1
