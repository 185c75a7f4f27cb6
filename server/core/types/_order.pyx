"""Orders the members of a sorted set by score, and then by name.

Members are stored in short sorted runs beside their scores, so a search reads a few cache lines and follows a
pointer only where scores tie. Ranks come from a Fenwick tree of the runs' sizes, which is built when first
needed. The members' cells belong to the sorted set's table.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.string cimport memcpy, memmove

from server.core.algorithms._blocks cimport bytes_of, resized, shrunk, sorts_before
from server.core.algorithms._cell cimport key_in

cdef enum:
    LONGEST_RUN = 256
    GRAIN = 8  # A run's capacity is its size, rounded up to a multiple of this.


@cython.final
@cython.no_gc
cdef class Order:
    def __dealloc__(self):
        cdef size_t run
        for run in range(self.run_count):
            PyMem_Free(self.runs[run].entries)
        PyMem_Free(self.runs)
        PyMem_Free(self.sums)

    cdef int add(self, double score, const Cell* member) except -1:
        """The member must not be present with this score."""
        cdef Ranked entry = Ranked(score, member)
        cdef Place place = self.find(score, key_in(member))
        if not self.run_count:
            self.insert_run(0, &entry, 1)
        elif self.runs[place.run].size == LONGEST_RUN:
            self.split(place.run)
            self.insert(self.find(score, key_in(member)), entry)
        else:
            self.insert(place, entry)
        self.count += 1
        return 0

    cdef int remove(self, double score, const Cell* member) except -1:
        cdef Place place = self.find(score, key_in(member))
        cdef Run* run = self.runs + place.run
        if not self.count or place.offset == run.size or run.entries[place.offset].member != member:
            raise KeyError(bytes_of(key_in(member)))
        self.count -= 1
        run.size -= 1
        if not run.size:
            self.drop_run(place.run)
            return 0
        cdef Ranked* gap = run.entries + place.offset
        memmove(gap, gap + 1, (run.size - place.offset) * sizeof(Ranked))
        self.note_change(place.run, -1)
        if run.size % GRAIN == 0:
            run.entries = <Ranked*>shrunk(run.entries, run.size * sizeof(Ranked))
        return 0

    cdef Py_ssize_t rank(self, double score, Text member) except -1:
        """Counts the entries before this one, which need not be present."""
        cdef Place place = self.find(score, member)
        cdef size_t rank = place.offset, node = place.run
        while node:
            rank += self.tree()[node]
            node &= node - 1
        return rank

    cdef list between(self, size_t start, size_t stop):
        """Returns the (score, member) pairs with these ranks."""
        cdef list found = []
        cdef Place place
        cdef Ranked entry
        stop = min(stop, self.count)
        if start < stop:
            place = self.place_of(start)
            for _ in range(stop - start):
                if place.offset == self.runs[place.run].size:
                    place = Place(place.run + 1, 0)
                entry = self.runs[place.run].entries[place.offset]
                found.append((entry.score, bytes_of(key_in(entry.member))))
                place.offset += 1
        return found

    cdef Place find(self, double score, Text member) noexcept:
        """Returns the place of the first entry that is not before this one, or the end of the last run."""
        if not self.run_count:
            return Place(0, 0)
        cdef size_t run = 0, offset = 0, end = self.run_count - 1, middle
        while run < end:
            middle = (run + end) // 2
            if is_before(self.runs[middle].last, score, member):
                run = middle + 1
            else:
                end = middle
        end = self.runs[run].size
        while offset < end:
            middle = (offset + end) // 2
            if is_before(self.runs[run].entries[middle], score, member):
                offset = middle + 1
            else:
                end = middle
        return Place(run, offset)

    cdef Place place_of(self, size_t rank) except *:
        cdef size_t run = 0, step = 1
        if rank < self.runs[0].size:
            return Place(0, rank)
        cdef size_t* sums = self.tree()
        while 2 * step <= self.run_count:
            step *= 2
        while step:
            if run + step <= self.run_count and sums[run + step] <= rank:
                run += step
                rank -= sums[run]
            step //= 2
        return Place(run, rank)

    cdef size_t* tree(self) except NULL:
        cdef size_t node
        if self.sums == NULL:
            self.sums = <size_t*>resized(NULL, (self.run_count + 1) * sizeof(size_t))
            for node in range(1, self.run_count + 1):
                self.sums[node] = self.runs[node - 1].size
            for node in range(1, self.run_count + 1):
                if parent(node) <= self.run_count:
                    self.sums[parent(node)] += self.sums[node]
        return self.sums

    cdef void note_change(self, size_t index, Py_ssize_t gain) noexcept:
        cdef Run* run = self.runs + index
        cdef size_t node = index + 1
        run.last = run.entries[run.size - 1]
        while self.sums != NULL and node <= self.run_count:
            self.sums[node] += gain
            node = parent(node)

    cdef int insert(self, Place place, Ranked entry) except -1:
        cdef Run* run = self.runs + place.run
        if run.size % GRAIN == 0:
            run.entries = <Ranked*>resized(run.entries, (run.size + GRAIN) * sizeof(Ranked))
        cdef Ranked* gap = run.entries + place.offset
        memmove(gap + 1, gap, (run.size - place.offset) * sizeof(Ranked))
        gap[0] = entry
        run.size += 1
        self.note_change(place.run, 1)
        return 0

    cdef int split(self, size_t index) except -1:
        cdef size_t half = LONGEST_RUN // 2
        self.insert_run(index + 1, self.runs[index].entries + half, half)
        cdef Run* run = self.runs + index
        run.size, run.last = half, run.entries[half - 1]
        run.entries = <Ranked*>shrunk(run.entries, half * sizeof(Ranked))
        return 0

    cdef int insert_run(self, size_t index, const Ranked* entries, size_t size) except -1:
        self.runs = <Run*>resized(self.runs, (self.run_count + 1) * sizeof(Run))
        cdef Ranked* copy = <Ranked*>resized(NULL, max(size, <size_t>GRAIN) * sizeof(Ranked))
        memcpy(copy, entries, size * sizeof(Ranked))
        memmove(self.runs + index + 1, self.runs + index, (self.run_count - index) * sizeof(Run))
        self.runs[index] = Run(copy[size - 1], copy, size)
        self.run_count += 1
        self.forget_tree()
        return 0

    cdef void drop_run(self, size_t index) noexcept:
        PyMem_Free(self.runs[index].entries)
        self.run_count -= 1
        memmove(self.runs + index, self.runs + index + 1, (self.run_count - index) * sizeof(Run))
        self.forget_tree()

    cdef void forget_tree(self) noexcept:
        PyMem_Free(self.sums)
        self.sums = NULL


cdef inline bint is_before(Ranked entry, double score, Text member) noexcept:
    return entry.score < score if entry.score != score else sorts_before(key_in(entry.member), member)


cdef inline size_t parent(size_t node) noexcept:
    return (node | (node - 1)) + 1
