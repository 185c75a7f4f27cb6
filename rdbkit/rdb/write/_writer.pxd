from rdbkit.kernels._buffer cimport Sink
from rdbkit.rdb.grammar._visitor cimport Head


cdef int put_record(Sink out, Head head) except -1
