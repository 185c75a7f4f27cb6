"""Finds the end of each value that no stock Redis or Valkey holds. Plain words here are lengths.

    Bloom filter  0, two doubles, three sizes, count, and for each filter: hashes, a string or pieces
    count-min     width, depth, total, and eight bytes for each counter
    top-k         0, k, width, depth, a double, count, a string and a count for each item, the counters
    Cuckoo        slots, five more numbers, count, and pieces for each filter
    pieces        size, and strings that add up to it
    cron job      a script, two times of eight bytes, and two counted lists of strings
    GCRA          a time
"""

from libc.stdint cimport UINT32_MAX, uint64_t

from rdbkit.kernels._span cimport Item, spell
from rdbkit.rdb.grammar._cursor cimport SOUNDNESS, read, read_count, read_length, read_string

from rdbkit.errors import Damaged


cdef int pass_foreign_value(Cursor cursor, Layout layout, Buffer scratch) except -1:
    if layout == Layout.BLOOM or layout == Layout.CHUNKED_BLOOM:
        return pass_bloom_filter(cursor, layout == Layout.CHUNKED_BLOOM, scratch)
    if layout == Layout.COUNT_MIN:
        return pass_count_min(cursor)
    if layout == Layout.TOP_K:
        return pass_top_k(cursor, scratch)
    if layout == Layout.CUCKOO:
        return pass_cuckoo_filter(cursor, scratch)
    if layout == Layout.CRON:
        return pass_cron_job(cursor, scratch)
    read_length(cursor)
    return 0


cdef int pass_bloom_filter(Cursor cursor, bint has_pieces, Buffer scratch) except -1:
    cdef uint64_t size
    if read_length(cursor):
        raise Damaged("the Bloom filter's reserved field is not zero")
    read(cursor, 16)
    for _ in range(3):
        read_length(cursor)
    for _ in range(read_count(cursor)):
        read_length(cursor)
        size = pass_pieces(cursor, scratch) if has_pieces else string_size(cursor, scratch)
        if not size or size & (size - 1):
            raise Damaged(f"the Bloom filter has {size:,} bytes, which is no power of two")
    return 0


cdef int pass_count_min(Cursor cursor) except -1:
    cdef uint64_t counters = read_counters(cursor), piece
    read_length(cursor)
    cursor.claim(counters, "counters")
    while counters:
        piece = min(counters, <uint64_t>32)
        read(cursor, 8 * piece)
        counters -= piece
    return 0


cdef int pass_top_k(Cursor cursor, Buffer scratch) except -1:
    if read_length(cursor):
        raise Damaged("the top-k sketch's reserved field is not zero")
    cdef uint64_t k = read_length(cursor)
    cdef uint64_t counters = read_counters(cursor)
    read(cursor, 8)
    cdef uint64_t items = read_count(cursor)
    if items > k:
        raise Damaged(f"the top-k sketch has {items:,} items, but k is {k:,}")
    for _ in range(items):
        pass_string(cursor, scratch)
        read_length(cursor)
    cdef uint64_t size = string_size(cursor, scratch)
    if size % 4 or size // 4 != counters:
        raise Damaged(f"the top-k sketch has {size:,} bytes for {counters:,} counters")
    return 0


cdef int pass_cuckoo_filter(Cursor cursor, Buffer scratch) except -1:
    cdef uint64_t slots = read_length(cursor), size
    if not 0 < slots < 256:
        raise Damaged(f"the Cuckoo filter has {slots:,} slots in a bucket")
    for _ in range(5):
        read_length(cursor)
    for _ in range(read_count(cursor)):
        size = pass_pieces(cursor, scratch)
        if not size or size % slots:
            raise Damaged(f"the Cuckoo filter has {size:,} bytes for buckets of {slots}")
    return 0


cdef int pass_cron_job(Cursor cursor, Buffer scratch) except -1:
    pass_string(cursor, scratch)
    read(cursor, 16)
    for _list in range(2):
        for _ in range(read_count(cursor)):
            pass_string(cursor, scratch)
    return 0


cdef uint64_t read_counters(Cursor cursor) except? 0:
    cdef uint64_t width = read_length(cursor)
    cdef uint64_t depth = read_length(cursor)
    if not (0 < width <= UINT32_MAX and 0 < depth <= UINT32_MAX):
        raise Damaged(f"the sketch claims {width:,} by {depth:,} counters")
    return width * depth


cdef uint64_t pass_pieces(Cursor cursor, Buffer scratch) except? 0:
    cdef uint64_t size = read_length(cursor), left = size, piece
    while left:
        piece = string_size(cursor, scratch)
        if not 0 < piece <= left:
            raise Damaged(f"the filter's pieces do not add up to its {size:,} bytes")
        left -= piece
    return size


cdef int pass_string(Cursor cursor, Buffer scratch) except -1:
    cdef Item item
    return read_string(cursor, &item, scratch, SOUNDNESS)


cdef uint64_t string_size(Cursor cursor, Buffer scratch) except? 0:
    cdef Item item
    cursor.passed_over = 0
    read_string(cursor, &item, scratch, SOUNDNESS)
    return cursor.passed_over or spell(&item).size
