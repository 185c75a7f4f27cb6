from rdbkit._buffer cimport Buffer


cdef int put_reply(Buffer out, object reply, bint resp3) except -1
