"""Provides growable byte buffers, which can drain to a callback or spill to a temporary file."""

from cpython.buffer cimport PyBUF_READ
from cpython.bytearray cimport PyByteArray_FromStringAndSize
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdlib cimport free, realloc

from rdbkit.scratch import read_at, scratch_file

cdef enum:
    INITIAL_BYTES = 128
    KEPT_BYTES = 4 << 20
    SINK_BYTES = 256 << 10
    SPOOL_BYTES = 4 << 20
    CHUNK_BYTES = 1 << 20


cdef class Buffer:
    def __cinit__(self):
        self.grow(INITIAL_BYTES)

    def __dealloc__(self):
        free(self.data)

    cdef int grow(self, size_t extra) except -1 nogil:
        cdef size_t capacity = max(self.size + extra, self.capacity + self.capacity // 2)
        cdef void* moved = realloc(self.data, capacity)
        if moved == NULL:
            with gil:
                raise MemoryError()
        self.data = <uint8_t*>moved
        self.capacity = capacity
        return 0

    cdef int shrink(self) except -1 nogil:
        """Empties the buffer, and frees the memory that a large string left behind."""
        self.size = 0
        if self.capacity > KEPT_BYTES:
            self.capacity = 0
            self.grow(INITIAL_BYTES)
        return 0

    cdef bytes to_bytes(self):
        return PyBytes_FromStringAndSize(<char*>self.data, self.size)


cdef class Sink(Buffer):
    """Collects small writes. `write_through` gets a view that is valid only during the call."""

    def __init__(self, write_through, size_t threshold=SINK_BYTES):
        self.write_through = write_through
        self.threshold = threshold

    cpdef int drain(self) except -1:
        cdef size_t size = self.size
        if size:
            self.size = 0
            self.drained += size
            with PyMemoryView_FromMemory(<char*>self.data, size, PyBUF_READ) as view:
                self.write_through(view)
        return 0

    cdef int stream(self, const uint8_t* data, size_t size) except -1 nogil:
        """Appends any amount of data, and drains as it goes so that little is held in memory."""
        cdef size_t piece
        while size:
            piece = min(size, self.threshold)
            put(self, data, piece)
            drain_if_full(self)
            data += piece
            size -= piece
        return 0

    cdef int pass_on(self, const uint8_t* data, size_t size) except -1:
        """Works like `stream`, but a large amount is written through without a copy."""
        if size < self.threshold:
            return self.stream(data, size)
        self.drain()
        self.drained += size
        with PyMemoryView_FromMemory(<char*>data, size, PyBUF_READ) as view:
            self.write_through(view)
        return 0

    cpdef int write(self, object body) except -1:
        """Appends bytes or the content of a Spilled."""
        if isinstance(body, bytes):
            return self.stream(<bytes>body, len(<bytes>body))
        for chunk in body:
            self.write(chunk)
        return 0


cdef class Spool(Sink):
    """Collects data of any size in bounded memory, by spilling to a temporary file."""

    def __init__(self):
        self.threshold = SPOOL_BYTES

    cpdef int drain(self) except -1:
        if self.file is None:
            self.file = Spilled()
            self.write_through = self.file.append
        return Sink.drain(self)

    cpdef object finish(self):
        """Returns all that was written since the last call, as bytes if it is small, or else as a Spilled."""
        if self.file is None:
            body = self.to_bytes()
            self.size = 0
            return body
        self.drain()
        body, self.file, self.write_through, self.drained = self.file, None, None, 0
        return body


cdef class Spilled:
    """Holds bytes in a temporary file that has no name. Iteration yields them in chunks."""

    cdef object file
    cdef uint64_t size

    def __init__(self):
        self.file = scratch_file()

    def __del__(self):
        if self.file is not None:
            self.file.close()

    def append(self, data):
        self.size += self.file.write(data)
        self.file.flush()

    def __len__(self):
        return self.size

    def read_at(self, offset, size):
        return read_at(self.file, size, offset)

    def __iter__(self):
        for offset in range(0, len(self), CHUNK_BYTES):
            yield self.read_at(offset, CHUNK_BYTES)


def chunks_of(body):
    return (body,) if isinstance(body, bytes) else body


def unfilled(size_t size):
    """Returns a bytearray without spending time on zeros. The caller must overwrite or cut off all of it."""
    return PyByteArray_FromStringAndSize(NULL, size)
