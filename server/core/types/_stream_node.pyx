"""Groups entries as Redis would in one listpack, because approximate trimming removes whole nodes.

A node's block starts with the names of its first entry. An entry with the same names has only its values.
Each of these lists is a header and then strings, each after its size. Headers and sizes are varints.
"""

cimport cython
from cpython.mem cimport PyMem_Free
from libc.stdint cimport int64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.kernels._span cimport Item, item_bytes
from rdbkit.kernels._text cimport parse_canonical_integer
from rdbkit.rdb.grammar._containers cimport Entries, has_entry, open_entries, read_entry
from rdbkit.rdb.grammar._cursor cimport CONTENT, Cursor, read_length, read_string
from rdbkit.rdb.grammar._rewrite cimport cursor_over
from rdbkit.rdb.grammar._visitor cimport LISTPACK
from rdbkit.rdb.read._packed cimport Packed
from server.core.algorithms._blocks cimport (
    Text, bytes_of, copied, is_same, splice, text_of, weight_of_block, write_text
)

from server.core.types.stream_ids import LAST_ID, LAST_PART, PART_BITS

cdef enum:
    MOST_BYTES = 1 << 30  # No setting allows a larger node.
    FRAME_BYTES = 9  # This covers the listpack's header and end, and the mark after the names.
    FLAGS_BYTES = 2
    OBJECT_BYTES = 136
    SAME_NAMES = 0  # Any other header is one more than the number of strings.
    IS_DELETED = 1  # This and the next are the flags of an entry in a listpack.
    HAS_SAME_NAMES = 2


@cython.final
@cython.no_gc
cdef class Node:
    """Only live entries are held, but deleted ones go on counting towards the node's limits."""

    def __init__(self, first_id, tuple first_fields not None):
        self.own.first_appended = self.own.last_appended = mark_of(first_id)
        self.own.names_count = len(first_fields) // 2
        self.own.listpack_bytes = FRAME_BYTES + integer_bytes(self.own.names_count)
        self.add_strings(1 + self.own.names_count, first_fields, 0, 2)

    def __dealloc__(self):
        PyMem_Free(self.own.marks)
        PyMem_Free(self.own.data)

    def __len__(self):
        return self.own.count

    @property
    def weight(self):
        return self.weigh()

    @property
    def last_appended(self):
        return id_of(&self.own.last_appended)

    def copy(self):
        return self.duplicate()

    def first_id(self):
        return id_of(self.own.marks) if self.own.count else 0

    def id_at(self, Py_ssize_t position):
        return id_of(self.mark_at(position))

    def fields_at(self, Py_ssize_t position):
        """Names and values alternate."""
        cdef const uint8_t* at = self.own.data + self.mark_at(position).offset
        cdef const uint8_t* names = self.own.data
        cdef size_t header = take_size(&at), index
        if header != SAME_NAMES:
            return tuple([bytes_of(take_text(&at)) for _ in range(header - 1)])
        header = take_size(&names)
        return tuple([bytes_of(take_text(&at if index % 2 else &names)) for index in range(2 * (header - 1))])

    def count_before(self, id):
        """Counts the entries with a lower ID."""
        cdef size_t low = 0, high = self.own.count, middle
        if not 0 <= id <= LAST_ID:
            return 0 if id < 0 else high
        cdef Mark wanted = mark_of(id), mark
        while low < high:
            middle = (low + high) // 2
            mark = self.own.marks[middle]
            if mark.ms < wanted.ms or (mark.ms == wanted.ms and mark.seq < wanted.seq):
                low = middle + 1
            else:
                high = middle
        return low

    def has_room(self, tuple fields not None, tuple limits not None):
        """`limits` has the most entries and the most bytes, where 0 means no limit."""
        cdef uint64_t most_entries = limits[0], most_bytes = limits[1]
        cdef size_t size = self.own.listpack_bytes + counts_bytes(self.own.count, self.own.appended)
        for text in fields:
            size += len(<bytes?>text)
        if 0 < most_entries <= self.own.appended:
            return False
        return size < (most_bytes if 0 < most_bytes < MOST_BYTES else MOST_BYTES)

    def count_deleted(self, size_t deleted, last_id, size_t size):
        """Takes over the figures of a saved node, once its live entries have been appended."""
        self.own.appended += deleted
        self.own.last_appended = mark_of(last_id)
        self.own.listpack_bytes = size - counts_bytes(self.own.count, self.own.appended)

    def append(self, id, tuple fields not None):
        """Returns the weight gained."""
        cdef Contents* own = &self.own
        cdef size_t before = self.weigh(), count = len(fields), marks_size = own.count * sizeof(Mark)
        cdef Mark mark = mark_of(id)
        mark.offset = own.size
        splice(<uint8_t**>&own.marks, marks_size, marks_size, 0, sizeof(Mark))
        if self.has_names_of(fields):
            self.add_strings(SAME_NAMES, fields, 1, 2)
            own.listpack_bytes += integer_bytes(3 + count // 2)
        else:
            self.add_strings(1 + count, fields, 0, 1)
            own.listpack_bytes += integer_bytes(count // 2) + integer_bytes(4 + count)
        own.listpack_bytes += FLAGS_BYTES + integer_bytes(<int64_t>(mark.ms - own.first_appended.ms))
        own.listpack_bytes += integer_bytes(<int64_t>(mark.seq - own.first_appended.seq))
        own.marks[own.count] = mark
        own.last_appended = mark
        own.count += 1
        own.appended += 1
        return self.weigh() - before

    def remove(self, size_t start, size_t stop):
        """Removes the entries at these positions, and returns the weight lost."""
        cdef Contents* own = &self.own
        cdef size_t before = self.weigh(), position, width = sizeof(Mark)
        stop = min(stop, own.count)
        if start >= stop:
            return 0
        cdef size_t at = own.marks[start].offset
        cdef size_t size = (own.marks[stop].offset if stop < own.count else own.size) - at
        splice(&own.data, own.size, at, size, 0)
        splice(<uint8_t**>&own.marks, own.count * width, start * width, (stop - start) * width, 0)
        own.size -= size
        own.count -= stop - start
        for position in range(start, own.count):
            own.marks[position].offset -= size
        return before - self.weigh()

    cdef Node duplicate(self):
        cdef Node made = Node.__new__(Node)
        made.own = self.own
        made.own.marks, made.own.data = NULL, NULL
        made.own.data = copied(self.own.data, self.own.size)
        made.own.marks = <Mark*>copied(<uint8_t*>self.own.marks, self.own.count * sizeof(Mark))
        return made

    cdef size_t weigh(self) noexcept:
        return OBJECT_BYTES + weight_of_block(self.own.size) + weight_of_block(self.own.count * sizeof(Mark))

    cdef const Mark* mark_at(self, Py_ssize_t position) except NULL:
        if not 0 <= position < <Py_ssize_t>self.own.count:
            raise IndexError(position)
        return self.own.marks + position

    cdef bint has_names_of(self, tuple fields) except -1:
        cdef const uint8_t* names = self.own.data
        cdef size_t index
        if <size_t>len(fields) != 2 * self.own.names_count:
            return False
        for index in range(take_size(&names) - 1):
            if not is_same(take_text(&names), text_of(<bytes?>fields[2 * index])):
                return False
        return True

    cdef int add_strings(self, size_t header, tuple strings, size_t first, size_t step) except -1:
        """Appends `strings[first::step]` to the block."""
        cdef size_t size = size_bytes(header), index, count = (len(strings) - first + step - 1) // step
        cdef Text text
        for index in range(count):
            text = text_of(<bytes?>strings[first + index * step])
            size += size_bytes(text.size) + text.size
        cdef uint8_t* out = write_size(splice(&self.own.data, self.own.size, self.own.size, 0, size), header)
        for index in range(count):
            text = text_of(<bytes>strings[first + index * step])
            out = write_text(write_size(out, text.size), text)
            self.own.listpack_bytes += string_bytes(text)
        self.own.size += size
        return 0


def saved_nodes(Packed stream not None):
    """Yields each node's ID, names, numbers of live and of deleted entries, last ID and size."""
    cdef Cursor cursor = cursor_over(stream.body)
    cdef Buffer scratch = Buffer()
    for _ in range(read_length(cursor)):
        yield saved_node(int.from_bytes(cursor.read_bytes(scratch)), cursor, scratch)


cdef tuple saved_node(object id, Cursor cursor, Buffer scratch):
    """The grammar, which checks the node, reports none of its deleted entries."""
    cdef Item blob, item
    cdef Entries entries
    cdef Mark first = mark_of(id), last = first
    cdef size_t live = 0, deleted = 0
    cdef list names = []
    read_string(cursor, &blob, scratch, CONTENT)
    open_entries(&entries, LISTPACK, &blob, False)
    skip(&entries, 2)
    for _ in range(next_number(&entries)):
        read_entry(&entries, &item)
        names.append(item_bytes(&item))
    skip(&entries, 1)
    while has_entry(&entries):
        flags = next_number(&entries)
        last.ms = first.ms + next_number(&entries)
        last.seq = first.seq + next_number(&entries)
        skip(&entries, 1 + (<uint64_t>len(names) if flags & HAS_SAME_NAMES else 2 * next_number(&entries)))
        deleted += flags & IS_DELETED
        live += not flags & IS_DELETED
    return id, names, live, deleted, id_of(&last), blob.size


cdef uint64_t next_number(Entries* entries) except? 7777777:
    cdef Item item
    read_entry(entries, &item)
    return item.number if item.data == NULL else <int64_t>int(item_bytes(&item))


cdef int skip(Entries* entries, uint64_t count) except -1:
    cdef Item item
    for _ in range(count):
        read_entry(entries, &item)
    return 0


cdef Mark mark_of(object id) except *:
    return Mark(id >> PART_BITS, id & LAST_PART, 0)


cdef object id_of(const Mark* mark):
    return <object>mark.ms << PART_BITS | <object>mark.seq


cdef inline size_t size_bytes(size_t size) noexcept:
    cdef size_t count = 1
    while size >= 128:
        size, count = size >> 7, count + 1
    return count


cdef inline uint8_t* write_size(uint8_t* out, size_t size) noexcept:
    while size >= 128:
        out[0] = size & 127 | 128
        size, out = size >> 7, out + 1
    out[0] = size
    return out + 1


cdef inline size_t take_size(const uint8_t** at) noexcept:
    cdef size_t size = 0, shift = 0
    while True:
        size |= <size_t>(at[0][0] & 127) << shift
        at[0] += 1
        shift += 7
        if at[0][-1] < 128:
            return size


cdef inline Text take_text(const uint8_t** at) noexcept:
    cdef size_t size = take_size(at)
    at[0] += size
    return Text(at[0] - size, size)


cdef size_t integer_bytes(int64_t number) noexcept:
    """Returns the size of a number in a listpack."""
    cdef int64_t magnitude = max(number, ~number)
    if 0 <= number < 128:
        return 2
    if magnitude < 1 << 15:
        return 3 if magnitude < 1 << 12 else 4
    return 5 if magnitude < 1 << 23 else 6 if magnitude < 1LL << 31 else 10


cdef inline size_t counts_bytes(size_t live, size_t appended) noexcept:
    return integer_bytes(live) + integer_bytes(appended - live)


cdef size_t string_bytes(Text text) noexcept:
    cdef int64_t number
    if parse_canonical_integer(text.data, text.size, &number):
        return integer_bytes(number)
    cdef size_t size = text.size + (1 if text.size < 64 else 2 if text.size < 4096 else 5)
    return size + size_bytes(size)
