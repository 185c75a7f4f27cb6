from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer


cdef uint64_t put_cbor_as_json(Buffer out, const uint8_t* data, size_t size) except? -1 nogil
