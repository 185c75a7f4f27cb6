from rdbkit.kernels._buffer cimport Buffer
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport Head, Id, Visitor


cdef struct StreamProgress:
    bint started
    Id first_master_id
    Id master_id
    Id last_live_id


cdef int walk_stream_node(
    Cursor cursor, Head head, Visitor visitor, Buffer scratch, StreamProgress* progress
) except -1 nogil
cdef int walk_stream_tail(Cursor cursor, Head head, Visitor visitor, Buffer scratch) except -1 nogil
