from rdbkit._buffer cimport Buffer


cdef class Output(Buffer):
    cdef public size_t limit


cdef int put_reply(Output out, object reply, bint resp3) except -1
