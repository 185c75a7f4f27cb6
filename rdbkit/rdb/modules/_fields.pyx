"""Reads a module's tagged fields one at a time, each as the kind that its decoder expects."""

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memcpy

from rdbkit.kernels._allocation cimport allocation
from rdbkit.kernels._span cimport item_bytes, left_in, little64, spell
from rdbkit.rdb.grammar._cursor cimport CONTENT, SOUNDNESS, offset_of, read, read_length, read_string
from rdbkit.rdb.grammar._values cimport MODULE_DOUBLE, MODULE_END, MODULE_STRING, MODULE_UNSIGNED

from rdbkit.rdb.modules.faults import BadContents, Unfamiliar

cdef dict KIND_NAMES = {
    MODULE_END: "its end", MODULE_UNSIGNED: "an integer", MODULE_DOUBLE: "a double", MODULE_STRING: "a string"
}


def allocated(size):
    """Returns the memory that a server uses for a block of `size` bytes."""
    return allocation(min(size, 1 << 48))


cdef int refuse_kind(Fields fields, int found, int expected) except -1 with gil:
    what = KIND_NAMES.get(found, f"a field of kind {found}")
    raise BadContents(f"the {fields.module} data has {what} in place of {KIND_NAMES[expected]}")


@cython.final
cdef class Fields:
    """After a BadContents, the cursor is still between two fields, so the walk can go on.

    Without `keeps_bulk`, bitmaps and counters are checked but not held. `key_names` lists the offsets at
    which each key name that was read starts and ends, and that name.
    """

    def __init__(self, Cursor cursor not None, str module, int version, bint keeps_bulk):
        self.cursor, self.module, self.version, self.keeps_bulk = cursor, module, version, keeps_bulk
        self.scratch, self.key_names = Buffer(), []

    cdef int next_kind(self) except -1 nogil:
        if not left_in(&self.cursor.window):
            self.cursor.fill(1)
        return self.cursor.window.at[0]

    cdef int expect(self, uint8_t kind) except -1 nogil:
        cdef int found = self.next_kind()
        if found != kind:
            refuse_kind(self, found, kind)
        if kind != MODULE_END:
            read(self.cursor, 1)
        return 0

    cdef int read_text(self, Item* item) except -1 nogil:
        """The content lasts until the next read."""
        self.expect(MODULE_STRING)
        read_string(self.cursor, item, self.scratch, CONTENT)
        spell(item)
        return 0

    cpdef uint64_t unsigned(self) except? 0:
        self.expect(MODULE_UNSIGNED)
        return read_length(self.cursor)

    def end(self):
        self.expect_end()

    cdef int expect_end(self) except -1 nogil:
        """Checks that no field is left. The closing tag stays unread."""
        self.expect(MODULE_END)
        if self.scratch.capacity > 1 << 20:
            self.scratch.shrink()
        return 0

    @property
    def has_ended(self):
        return self.next_kind() == MODULE_END

    def signed(self):
        return <int64_t>self.unsigned()

    def double(self):
        self.expect(MODULE_DOUBLE)
        cdef uint64_t bits = little64(read(self.cursor, 8))
        cdef double number
        memcpy(&number, &bits, 8)
        return number

    def string(self):
        cdef Item item
        self.read_text(&item)
        return item_bytes(&item)

    def any(self):
        """Reads an integer, a double or a string, whichever comes."""
        cdef int kind = self.next_kind()
        if kind == MODULE_STRING:
            return self.string()
        return self.double() if kind == MODULE_DOUBLE else self.unsigned()

    def key_name(self):
        start = offset_of(self.cursor)
        name = self.string()
        self.key_names.append((start, offset_of(self.cursor), name))
        return name

    def bulk(self):
        """Returns the size of a string that may be huge, and its content if bulk is kept."""
        cdef Item item
        if self.keeps_bulk:
            content = self.string()
            return len(content), content
        self.expect(MODULE_STRING)
        self.cursor.passed_over = 0
        read_string(self.cursor, &item, self.scratch, SOUNDNESS)
        size, self.cursor.passed_over = self.cursor.passed_over or spell(&item).size, 0
        return size, b""

    def choice(self, str what, tuple choices, number=None):
        """Returns the choice that the next field, or `number`, stands for.

        Makers add choices without raising the version, so a slightly higher number is no sign of damage.
        """
        if number is None:
            number = self.unsigned()
        if number < len(choices):
            return choices[number]
        if number < 2 * len(choices):
            raise Unfamiliar
        raise BadContents(f"the {self.module} data has the unknown {what} {number}")
