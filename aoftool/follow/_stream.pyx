"""Filters the replication stream: keeps the commands that change data, and drops pings and messages."""

cimport cython
from libc.stdint cimport uint64_t

from rdbkit.aof._scan cimport SELECT, Scanner
from rdbkit.kernels._buffer cimport Buffer, put
from rdbkit.rdb.grammar._cursor cimport Cursor, offset_of

from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.errors import Truncated

cdef frozenset LINK_TRAFFIC = frozenset({b"PING", b"REPLCONF", b"PUBLISH", b"SPUBLISH"})


@cython.final
cdef class StreamFilter:
    """`db` is the database that the stream has selected, as of the last whole transaction."""

    cdef Scanner scanner
    cdef readonly uint64_t db

    def __init__(self, uint64_t db):
        self.scanner, self.db = Scanner(Cursor.over_bytes(b""), 0, Vocabulary()), db

    def filter(self, bytes data not None):
        """Returns the length of the whole transactions, the bytes to keep, and the number of writes."""
        cdef Scanner scanner = self.scanner
        cdef Buffer kept = Buffer()
        cdef size_t whole = 0, whole_kept = 0, run = 0, writes = 0, whole_writes = 0
        scanner.cursor, scanner.end, scanner.db = Cursor.over_bytes(data), len(data), self.db
        scanner.in_transaction, scanner.is_shallow = False, True
        try:
            while scanner.advance():
                if scanner.verb.memo is None:
                    scanner.verb.memo = scanner.verb.name in LINK_TRAFFIC
                if scanner.verb.memo is True:
                    put(kept, <char*>data + run, scanner.start - run)
                    run = offset_of(scanner.cursor)
                else:
                    writes += scanner.verb.role != SELECT
                if not scanner.in_transaction:
                    whole, whole_writes, self.db = offset_of(scanner.cursor), writes, scanner.db
                    whole_kept = kept.size + whole - run
        except Truncated:
            pass
        put(kept, <char*>data + run, whole - min(run, whole))
        kept.size = whole_kept
        return whole, kept.to_bytes(), whole_writes
