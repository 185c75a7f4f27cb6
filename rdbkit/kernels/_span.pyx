"""Implements the functions of _span.pxd that are not inlined."""

from cpython.bytes cimport PyBytes_FromStringAndSize

from rdbkit.errors import Damaged


cdef int overrun(uint64_t count, uint64_t left) except -1 nogil:
    raise Damaged(f"a field claims {count:,} bytes, but its container has only {left:,} left")


cdef bytes item_bytes(Item* item):
    spell(item)
    return PyBytes_FromStringAndSize(<const char*>item.data, item.size)


cdef tuple only_bytes(texts):
    found = tuple(texts)
    if not all([isinstance(text, bytes) for text in found]):
        raise TypeError("expected bytes")
    return found
