from rdbkit.kernels._buffer cimport Buffer
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._visitor cimport Layout


cdef int pass_foreign_value(Cursor cursor, Layout layout, Buffer scratch) except -1
