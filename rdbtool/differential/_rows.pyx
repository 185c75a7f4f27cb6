"""Sorts the rows that stand for keys, and looks them up in an index on the disk."""

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.stdint cimport uint8_t
from posix.unistd cimport pread

from rdbkit.kernels._buffer cimport Buffer, put, room
from rdbkit.kernels._fingerprints cimport prefetch, same

from array import array

ROW_BYTES = sizeof(Row)

cdef enum:
    SWEEP_BYTES = 128 << 10
    SWEPT_GAP_BYTES = 4096  # If rows are wanted at shorter distances, reading all beats a call for each.


cdef inline size_t scaled(const Row* row, int shared_bits, size_t count) noexcept:
    return (row.mark.high << shared_bits >> 32) * count >> 32


def sorted_rows(bytes given not None, int shared_bits=0):
    """Sorts by the marks, which are evenly spread apart from their first `shared_bits`."""
    cdef size_t count = len(given) // sizeof(Row), number, place, total = 0
    cdef bytearray result = bytearray(count * sizeof(Row)), counters = bytearray(4 * count + 4)
    cdef const Row* rows = <const Row*><const char*>given
    cdef Row* out = <Row*><char*>result
    cdef uint32_t* starts = <uint32_t*><char*>counters
    cdef Row row
    for number in range(count):
        starts[scaled(rows + number, shared_bits, count)] += 1
    for number in range(count):
        starts[number], total = total, total + starts[number]
    for number in range(count):
        prefetch(out + starts[scaled(rows + min(number + 16, count - 1), shared_bits, count)])
        place = scaled(rows + number, shared_bits, count)
        out[starts[place]] = rows[number]
        starts[place] += 1
    for number in range(1, count):
        row, place = out[number], number
        while place and out[place - 1].mark.high > row.mark.high:
            out[place] = out[place - 1]
            place -= 1
        out[place] = row
    return result


def has_repeat(bytearray ordered not None):
    cdef const Row* rows = <const Row*><char*>ordered
    cdef size_t number, other
    for number in range(1, len(ordered) // sizeof(Row)):
        other = number
        while other and rows[other - 1].mark.high == rows[number].mark.high:
            other -= 1
            if same(rows[other].mark, rows[number].mark):
                return True
    return False


def count_buckets(bytearray ordered not None, uint32_t[::1] counts):
    """Adds each row to the count of its bucket. The number of buckets must be a power of two."""
    cdef const Row* rows = <const Row*><char*>ordered
    cdef size_t number
    for number in range(len(ordered) // sizeof(Row)):
        counts[scaled(rows + number, 0, counts.shape[0])] += 1


@cython.final
cdef class Matcher:
    """Compares keys with the sorted rows at the start of a file. `edges` has the first row of each bucket."""

    cdef int descriptor
    cdef const uint32_t[::1] edges
    cdef uint8_t[::1] seen, kept_bits
    cdef Buffer window
    cdef size_t window_start, window_end
    cdef readonly bytearray kept  # This has a bit for each key of the index, which is set if it is unchanged.
    cdef readonly uint64_t kept_count
    cdef readonly bint has_repeat

    def __init__(self, int descriptor, const uint32_t[::1] edges):
        self.descriptor, self.edges, self.window = descriptor, edges, Buffer()
        self.kept_bits = self.kept = bytearray(edges[-1] // 8 + 1)
        self.seen = bytearray(len(self.kept))

    def match(self, bytearray ordered not None, bytes extents not None, uint64_t first_ordinal):
        """Returns the edges of each run of unchanged keys in the RDB, and the rows that the index lacks."""
        cdef const Row* rows = <const Row*><char*>ordered
        cdef const Row* found
        cdef size_t count = len(ordered) // sizeof(Row), number, ahead = 0
        cdef uint8_t bit
        cdef uint8_t[::1] is_unchanged = bytearray(len(extents) // sizeof(Extent) + 1)
        cdef Buffer unknown = Buffer()
        if self.edges[-1] * sizeof(Row) < count * SWEPT_GAP_BYTES:
            ahead = SWEEP_BYTES // sizeof(Row)
        for number in range(count):
            found = self.find(rows + number, ahead)
            if found == NULL:
                put(unknown, rows + number, sizeof(Row))
                continue
            bit = 1 << found.ordinal % 8
            self.has_repeat |= self.seen[found.ordinal // 8] & bit != 0
            self.seen[found.ordinal // 8] |= bit
            if found.digest == rows[number].digest:
                self.kept_bits[found.ordinal // 8] |= bit
                self.kept_count += 1
                is_unchanged[rows[number].ordinal - first_ordinal] = True
        return runs_of(extents, is_unchanged), bytearray(unknown.to_bytes())

    cdef const Row* find(self, const Row* wanted, size_t ahead) except? NULL:
        cdef size_t bucket = scaled(wanted, 0, self.edges.shape[0] - 1), number
        cdef size_t start = self.edges[bucket], end = self.edges[bucket + 1]
        if start >= end:
            return NULL
        if start < self.window_start or end > self.window_end:
            self.load(start, max(end - start, ahead))
        cdef const Row* rows = <const Row*>self.window.data
        for number in range(start - self.window_start, min(end, self.window_end) - self.window_start):
            if same(rows[number].mark, wanted.mark):
                return rows + number
        return NULL

    cdef int load(self, size_t start, size_t count) except -1:
        cdef size_t size = count * sizeof(Row)
        cdef ssize_t got = pread(self.descriptor, room(self.window, size), size, start * sizeof(Row))
        if got < 0:
            PyErr_SetFromErrno(OSError)
        self.window_start, self.window_end = start, start + got // sizeof(Row)
        return 0


cdef object runs_of(bytes given, const uint8_t[::1] is_chosen):
    cdef const Extent* extents = <const Extent*><const char*>given
    cdef Buffer runs = Buffer()
    cdef size_t number
    for number in range(len(given) // sizeof(Extent)):
        if not is_chosen[number]:
            continue
        if runs.size and (<Extent*>(runs.data + runs.size))[-1].end == extents[number].start:
            (<Extent*>(runs.data + runs.size))[-1].end = extents[number].end
        else:
            put(runs, extents + number, sizeof(Extent))
    return array("Q", runs.to_bytes())
