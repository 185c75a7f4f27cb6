"""The grammar of a log after its preamble: commands in RESP, and annotation lines that begin with `#`."""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcmp

from rdbkit._buffer cimport Buffer, put
from rdbkit._span cimport left_in
from rdbkit.rdb._cursor cimport Cursor, offset_of, read

from rdbkit.aof.seals import parse_seal
from rdbkit.errors import BadChecksum, Damaged, Error, Truncated
from rdbkit.rdb.checksum import crc64

cdef enum:
    LONGEST_HEADER = 21
    LONGEST_ANNOTATION = 1024


@cython.final
cdef class Scanner:
    """Reads up to `end`. Given `crc_of_range(offset, length)`, it checks seals.

    `start` is where the latest record began, and `committed` the end of the last one outside a transaction.
    """

    cdef Cursor cursor
    cdef uint64_t end
    cdef object crc_of_range
    cdef Buffer scratch
    cdef readonly uint64_t start
    cdef readonly uint64_t committed
    cdef readonly uint64_t commands
    cdef readonly bint in_transaction

    def __init__(self, Cursor cursor not None, uint64_t end, crc_of_range=None):
        self.cursor, self.end, self.crc_of_range, self.scratch = cursor, end, crc_of_range, Buffer()
        self.start = self.committed = offset_of(cursor)

    def __iter__(self):
        return self

    def __next__(self):
        cdef list argv = []
        if not self.advance(argv):
            raise StopIteration
        return argv

    def skip_all(self):
        while self.advance(None):
            pass

    cdef bint advance(self, list argv) except -1:
        try:
            while offset_of(self.cursor) < self.end:
                self.start = offset_of(self.cursor)
                self.available(1)
                if self.cursor.window.at[0] != b"#":
                    self.read_command(argv)
                    return True
                self.read_annotation()
        except Error as error:
            if error.offset is None or isinstance(error, Truncated):
                error.offset = self.start
            raise
        return False

    cdef inline size_t available(self, size_t wanted) except 0:
        """How many of the next `wanted` bytes there are; at least one."""
        wanted = min(wanted, self.end - offset_of(self.cursor))
        if not wanted:
            raise Truncated("the log ends inside a command")
        if left_in(&self.cursor.window) < wanted:
            self.cursor.fill(wanted)
        return wanted

    cdef inline int64_t read_header(self, uint8_t mark) except -1:
        cdef size_t size = self.available(LONGEST_HEADER), at = 1
        cdef const uint8_t* line = self.cursor.window.at
        cdef int64_t number = 0
        if line[0] != mark:
            raise Damaged(f"there is the byte 0x{line[0]:02x} where a {chr(mark)} belongs")
        while at < min(size, <size_t>LONGEST_HEADER - 2) and 48 <= line[at] <= 57:
            number = 10 * number + (line[at] - 48)
            at += 1
        cdef bint has_digits = at > 1
        at += at < size and line[at] == b"\r"
        if at == size:
            raise Truncated("the log ends inside a command")
        if not has_digits or line[at] != b"\n":
            raise Damaged("a count or length is not a number")
        self.cursor.window.at += at + 1
        return number

    cdef int read_command(self, list argv) except -1:
        cdef int64_t count = self.read_header(b"*"), _number, size
        cdef const uint8_t* data
        cdef bint in_transaction = self.in_transaction
        if not count:
            raise Damaged("a command has no name")
        for _number in range(count):
            size = self.read_header(b"$")
            if <uint64_t>size + 2 > self.end - offset_of(self.cursor):
                raise Truncated(f"the log ends inside an argument of {size:,} bytes")
            data = self.read_argument(size + 2, argv is not None)
            if data == NULL:
                continue
            if argv is not None:
                argv.append(data[:size])
            if count == 1 and size <= 5:
                name = data[:size].lower()
                in_transaction = name == b"multi" or (in_transaction and name != b"exec")
        self.commands += 1
        self.in_transaction = in_transaction
        if not in_transaction:
            self.committed = offset_of(self.cursor)
        return 0

    cdef inline const uint8_t* read_argument(self, uint64_t size, bint is_wanted) except? NULL:
        """With its CRLF. NULL for a long one that is not wanted."""
        cdef const uint8_t* data
        cdef uint64_t piece
        if size <= left_in(&self.cursor.window) or size <= LONGEST_ANNOTATION:
            data = read(self.cursor, size)
            check_ending(data + size - 2)
            return data
        self.scratch.shrink()
        while size > 2:
            self.available(1)
            piece = min(size - 2, left_in(&self.cursor.window))
            put(self.scratch, read(self.cursor, piece), piece * is_wanted)
            size -= piece
        check_ending(read(self.cursor, 2))
        return self.scratch.data if is_wanted else NULL

    cdef int read_annotation(self) except -1:
        cdef size_t size = self.available(LONGEST_ANNOTATION)
        cdef const uint8_t* line = self.cursor.window.at
        cdef const uint8_t* ending = <const uint8_t*>memchr(line, b"\n", size)
        if ending == NULL:
            if size < LONGEST_ANNOTATION:
                raise Truncated("the log ends inside an annotation")
            raise Damaged("an annotation has no end")
        size = ending + 1 - line
        if memchr(line, 0, size) != NULL:
            raise Damaged("there are zero bytes in an annotation")
        if self.crc_of_range is not None and size > 6 and memcmp(line, b"#SEAL:", 6) == 0:
            self.check_seal(line, size)
        self.cursor.window.at += size
        if not self.in_transaction:
            self.committed = offset_of(self.cursor)
        return 0

    cdef int check_seal(self, const uint8_t* line, size_t size) except -1:
        cdef uint64_t length
        length, stored = parse_seal(line[:size])
        if length <= <uint64_t>(line - self.cursor.start):
            crc = crc64(PyMemoryView_FromMemory(<char*>line - length, length, PyBUF_READ), 0)
        else:
            crc = self.crc_of_range(self.start - length, length) if length <= self.start else None
        if crc != stored:
            raise BadChecksum(
                f"the {length:,} bytes before the seal at offset {self.start} are not as they were written",
                offset=self.start - min(length, self.start),
            )
        return 0


cdef inline int check_ending(const uint8_t* ending) except -1:
    if ending[0] != b"\r" or ending[1] != b"\n":
        raise Damaged("an argument does not end where its length says")
    return 0
