"""The registers of a HyperLogLog, in the two forms that follow its header.

The dense form packs six bits for each, lowest first. The sparse form is a sequence of runs:

    00nnnnnn            n + 1 registers of rank 0
    01nnnnnn nnnnnnnn   the same, for more of them
    1rrrrrnn            n + 1 registers of rank r + 1

Values come from clients, so every index is checked. Runs that do not add up raise Corrupt.
"""

from libc.stdint cimport uint64_t

cdef enum:
    HEADER = 16
    FORM_AT = 4
    DENSE = 0
    INDEX_BITS = 14
    REGISTERS = 1 << INDEX_BITS
    RANK_BITS = 6
    RANK_MASK = (1 << RANK_BITS) - 1
    LONGEST_SHORT_GAP = 64
    LONGEST_RANKED_RUN = 4
    HIGHEST_SPARSE_RANK = 32
    JOINING_STEPS = 5

cdef struct Run:
    int size  # The size is in bytes.
    int rank
    int length


class Corrupt(Exception):
    pass


def add(bytearray value not None, bytes element not None, Py_ssize_t sparse_limit):
    """Returns whether a register changed."""
    cdef uint64_t hashed = murmur64a(element, len(element))
    cdef int index = hashed & (REGISTERS - 1), rank = 1
    hashed >>= INDEX_BITS
    while rank <= 64 - INDEX_BITS and not hashed & 1:
        hashed >>= 1
        rank += 1
    return raise_register(value, index, rank, sparse_limit)


def absorb(bytearray value not None, bytearray ranks not None, Py_ssize_t sparse_limit):
    """Raises each register to at least its byte in `ranks`."""
    cdef int index
    for index in range(REGISTERS):
        if ranks[index]:
            raise_register(value, index, ranks[index], sparse_limit)


cpdef bytearray unpack(bytearray value, bytearray ranks=None):
    """Returns one byte per register. If `ranks` is given, its bytes are raised to these values."""
    cdef Py_ssize_t at = HEADER
    cdef int index, first = 0
    cdef Run run
    if ranks is None:
        ranks = bytearray(REGISTERS)
    if value[FORM_AT] == DENSE:
        for index in range(REGISTERS):
            ranks[index] = max(<int>ranks[index], dense_rank(value, index))
        return ranks
    while at < len(value) and first <= REGISTERS:
        run = run_at(value, at)
        if run.rank:
            for index in range(first, min(first + run.length, <int>REGISTERS)):
                ranks[index] = max(<int>ranks[index], run.rank)
        at += run.size
        first += run.length
    if first != REGISTERS:
        raise Corrupt
    return ranks


cpdef make_dense(bytearray value):
    cdef bytearray ranks = unpack(value)
    cdef int index
    value[HEADER:] = bytes(REGISTERS * RANK_BITS // 8)
    value[FORM_AT] = DENSE
    for index in range(REGISTERS):
        raise_dense(value, index, ranks[index])


def histogram(bytearray ranks not None):
    """Counts the registers that have each rank."""
    cdef int counts[RANK_MASK + 1]
    cdef int index
    for index in range(RANK_MASK + 1):
        counts[index] = 0
    for index in range(REGISTERS):
        counts[<int>ranks[index] & RANK_MASK] += 1
    return counts


def runs(bytearray value not None):
    """Yields the size in bytes, the rank and the length of each run of the sparse form."""
    cdef Py_ssize_t at = HEADER
    cdef Run run
    while at < len(value):
        run = run_at(value, at)
        yield run.size, run.rank, run.length
        at += run.size


cdef uint64_t murmur64a(const unsigned char* data, size_t size) noexcept:
    cdef uint64_t factor = 0xC6A4A7935BD1E995ULL, word
    cdef uint64_t state = 0xADC83B19ULL ^ size * factor
    cdef size_t block, tail = size % 8
    for block in range(size // 8):
        word = little_endian(data + 8 * block, 8) * factor
        state = (state ^ (word ^ word >> 47) * factor) * factor
    if tail:
        state = (state ^ little_endian(data + size - tail, tail)) * factor
    state = (state ^ state >> 47) * factor
    return state ^ state >> 47


cdef inline uint64_t little_endian(const unsigned char* data, size_t size) noexcept:
    cdef uint64_t word = 0
    cdef size_t at
    for at in range(size):
        word |= <uint64_t>data[at] << 8 * at
    return word


cdef bint raise_register(bytearray value, int index, int rank, Py_ssize_t sparse_limit) except -1:
    if value[FORM_AT] == DENSE:
        return raise_dense(value, index, rank)
    return raise_sparse(value, index, rank, sparse_limit)


cdef inline int dense_rank(bytearray value, int index) except -1:
    cdef int at = HEADER + index * RANK_BITS // 8, shift = index * RANK_BITS % 8
    cdef int window = value[at]
    if shift + RANK_BITS > 8:
        window |= <int>value[at + 1] << 8
    return window >> shift & RANK_MASK


cdef bint raise_dense(bytearray value, int index, int rank) except -1:
    cdef int at = HEADER + index * RANK_BITS // 8, shift = index * RANK_BITS % 8
    cdef int old = dense_rank(value, index)
    cdef int flips = (old ^ rank) << shift
    if rank <= old:
        return False
    value[at] = <int>value[at] ^ flips & 0xFF
    if flips >> 8:
        value[at + 1] = <int>value[at + 1] ^ flips >> 8
    return True


cdef inline Run run_at(bytearray value, Py_ssize_t at) except *:
    cdef int code = value[at], low = 0
    if code & 0x80:
        return Run(1, (code >> 2 & 0x1F) + 1, (code & 3) + 1)
    if not code & 0x40:
        return Run(1, 0, code + 1)
    if at + 1 < len(value):
        low = value[at + 1]
    return Run(2, 0, ((code & 0x3F) << 8 | low) + 1)


cdef bytes encoded(int rank, int length):
    if not length:
        return b""
    if rank:
        return bytes([0x80 | (rank - 1) << 2 | length - 1])
    if length <= LONGEST_SHORT_GAP:
        return bytes([length - 1])
    return (0x4000 | length - 1).to_bytes(2, "big")


cdef bint raise_sparse(bytearray value, int index, int rank, Py_ssize_t sparse_limit) except -1:
    cdef Py_ssize_t at = HEADER, previous = HEADER, growth
    cdef int before = index
    cdef Run run
    if rank > HIGHEST_SPARSE_RANK:
        make_dense(value)
        return raise_dense(value, index, rank)
    while True:
        if at >= len(value):
            raise Corrupt
        run = run_at(value, at)
        if before < run.length:
            break
        before -= run.length
        previous, at = at, at + run.size
    if rank <= run.rank:
        return False
    if at + run.size > len(value):
        raise Corrupt
    split = encoded(run.rank, before) + encoded(rank, 1) + encoded(run.rank, run.length - before - 1)
    growth = len(split) - run.size
    if growth > 0 and len(value) + growth > sparse_limit:
        make_dense(value)
        return raise_dense(value, index, rank)
    value[at:at + run.size] = split
    join_runs(value, previous)
    return True


cdef int join_runs(bytearray value, Py_ssize_t at) except -1:
    """Joins only as many runs as Redis does, so that the stored bytes are the same."""
    cdef Run run, following
    for _ in range(JOINING_STEPS):
        if at + 1 >= len(value):
            break
        run, following = run_at(value, at), run_at(value, at + 1)
        if run.rank and run.rank == following.rank and run.length + following.length <= LONGEST_RANKED_RUN:
            value[at:at + 2] = encoded(run.rank, run.length + following.length)
        else:
            at += run.size
    return 0
