"""Encodes the effects of commands as the bytes of an AOF."""

cimport cython
from libc.stdint cimport int64_t

from rdbkit.kernels._buffer cimport Buffer, put, put_literal, put_signed
from rdbkit.protocol._resp cimport put_header


@cython.final
cdef class EffectEncoder(Buffer):
    """If `clock` is set, this writes a timestamp whenever `clock.now_ms` is in a new second."""

    cdef int64_t db
    cdef int64_t second
    cdef public object clock

    def __init__(self):
        self.start_file()

    def __len__(self):
        return self.size

    def start_file(self):
        self.db = self.second = -1

    def peek(self):
        return self.to_bytes()

    def clear(self):
        self.shrink()

    def annotate(self, bytes line not None):
        put(self, <char*>line, len(line))

    def add(self, list effects not None):
        """Adds (database, command) pairs. Several pairs are written as one transaction."""
        cdef size_t size = self.size
        try:
            self.put_effects(effects)
        except MemoryError:  # Half a command would make all that follows unreadable.
            self.size = size
            self.db = self.second = -1
            raise

    cdef int put_effects(self, list effects) except -1:
        cdef int64_t db
        if self.clock is not None and self.clock.now_ms // 1000 != self.second:
            self.second = self.clock.now_ms // 1000
            put_literal(self, "#TS:")
            put_signed(self, self.second)
            put_literal(self, "\r\n")
        if len(effects) > 1:
            put_literal(self, "*1\r\n$5\r\nMULTI\r\n")
        for db, argv in effects:
            if db != self.db:
                self.db = db
                put_command(self, (b"SELECT", b"%d" % db))
            put_command(self, argv)
        if len(effects) > 1:
            put_literal(self, "*1\r\n$4\r\nEXEC\r\n")


cdef int put_command(Buffer out, object argv) except -1:
    put_header(out, b"*", len(argv))
    for word in argv:
        put_header(out, b"$", len(<bytes?>word))
        put(out, <char*><bytes>word, len(<bytes>word))
        put(out, b"\r\n", 2)
    return 0
