from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer


cdef int put_length(Buffer out, uint64_t length) except -1
cdef int put_string(Buffer out, const uint8_t* data, size_t size) except -1
cdef int start_listpack(Buffer blob) except -1
cdef int put_entry(Buffer blob, const uint8_t* data, size_t size, bint padded_backlen=*) except -1
cdef int end_listpack(Buffer blob, size_t entries) except -1
cdef int start_ziplist(Buffer blob, size_t* last) except -1
cdef int put_ziplist_entry(Buffer blob, const uint8_t* data, size_t size, size_t* last) except -1
cdef int end_ziplist(Buffer blob, size_t entries, size_t last) except -1
