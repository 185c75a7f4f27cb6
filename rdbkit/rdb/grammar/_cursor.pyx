"""Reads lengths and strings from an RDB through a window, and keeps its running checksum.

A length is 6 bits, 14 bits, or 0x80 / 0x81 and then 4 / 8 big-endian bytes. A string is a length
and its bytes, 0xC0 to 0xC2 and an integer, or 0xC3, two lengths and LZF data.
"""

cimport cython
from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memmove

from rdbkit.kernels._buffer cimport room
from rdbkit.kernels._span cimport big32, big64, item_bytes, set_number, signed_little
from rdbkit.rdb.grammar._lzf cimport MAX_EXPANSION, MAX_OPERATION, inflate, measure

from rdbkit.errors import Damaged, Truncated
from rdbkit.io.limits import StringTooLong, past_the_limit

MAX_STRING_BYTES = 4 << 30  # This is eight times what a server accepts by default.

cdef enum:
    WINDOW_BYTES = 256 << 10
    SMALLEST_WINDOW = 256  # This holds any fixed-size field, short string, text score or LZF operation.


@cython.final
@cython.no_gc
cdef class Cursor:
    @staticmethod
    def over_bytes(bytes data not None):
        cdef Cursor cursor = Cursor.__new__(Cursor)
        cursor.backing = data
        cursor.size = len(data)
        cursor.start = cursor.window.at = data
        cursor.window.end = cursor.start + len(data)
        return cursor

    @staticmethod
    def over_stream(stream, *, size=None, uint64_t offset=0, crc_of=None, size_t window_bytes=WINDOW_BYTES):
        cdef Cursor cursor = Cursor.__new__(Cursor)
        cursor.stream = stream
        cursor.size = -1 if size is None else size
        cursor.start_offset = cursor.origin = offset
        cursor.crc_of, cursor.crc = crc_of, 0
        cursor.storage = Buffer()
        cursor.start = room(cursor.storage, max(window_bytes, <size_t>SMALLEST_WINDOW))
        cursor.window.at = cursor.window.end = cursor.start
        return cursor

    @property
    def offset(self):
        return offset_of(self)

    def checksum(self):
        """Returns the CRC of everything that was read so far."""
        self.refill(0)
        return self.crc

    def peek(self, size_t count):
        """Returns up to `count` bytes, at most one window. The result is empty only at the end."""
        if count > left_in(&self.window):
            self.refill(count)
        return self.window.at[:min(count, left_in(&self.window))]

    def read_up_to(self, size_t count):
        data = self.peek(count)
        read(self, len(data))
        return data

    def skip(self, uint64_t count):
        """Steps over bytes that the stream's `take` can give without a copy. They count for the checksum."""
        cdef size_t held = min(count, left_in(&self.window))
        read(self, held)
        count -= held
        if count:
            self.load(0)
        while count:
            piece = self.stream.take(count)
            if self.crc_of is not None:
                self.crc = self.crc_of(piece, self.crc)
            if self.capture is not None:
                self.capture.write(bytes(piece))
            self.start_offset += len(piece)
            count -= len(piece)

    def unread(self):
        return self.window.at[:left_in(&self.window)]

    def read_size(self):
        """Reads a length, and checks that so many bytes follow."""
        size = read_length(self)
        self.claim(size, "bytes")
        return size

    def seek(self, uint64_t offset):
        """The stream must be seekable, and the cursor must not be keeping a checksum."""
        if 0 <= <int64_t>(offset - self.start_offset) <= self.window.end - self.start:
            self.window.at = self.start + (offset - self.start_offset)
        else:
            self.stream.seek(offset - self.origin)
            self.start_offset = offset
            self.window.at = self.window.end = self.start

    cdef int aim(self, bytearray data, uint64_t offset) except -1:
        """Turns to other bytes, which begin at `offset` in their file and must keep their size."""
        self.backing, self.start_offset, self.size = data, offset, offset + len(data)
        self.start = self.window.at = data
        self.window.end = self.start + len(data)
        return 0

    cdef int refill(self, size_t count) except -1 nogil:
        """Drops the bytes that were read, and loads until `count` bytes are unread or the input ends."""
        return 0 if self.stream is None else self.load(count)

    cdef int load(self, size_t count) except -1 with gil:
        cdef size_t used = self.window.at - self.start, held = left_in(&self.window), got
        cdef uint8_t* base = self.storage.data
        if self.crc_of is not None and used:
            self.crc = self.crc_of(PyMemoryView_FromMemory(<char*>base, used, PyBUF_READ), self.crc)
        if self.capture is not None:
            self.capture.stream(self.captured, self.window.at - self.captured)
            self.captured = base
        memmove(base, self.window.at, held)
        self.start_offset += used
        self.window.at, self.window.end = base, base + held
        while held < min(count, self.storage.capacity):
            space = PyMemoryView_FromMemory(<char*>base + held, self.storage.capacity - held, PyBUF_WRITE)
            got = self.stream.readinto(space)
            if got == 0:
                break
            held += min(got, self.storage.capacity - held)
            self.window.end = base + held
        return 0

    cdef int fill(self, size_t count) except -1 nogil:
        self.refill(count)
        if count > left_in(&self.window):
            raise Truncated("the data ends too soon", offset=offset_of(self) + left_in(&self.window))
        return 0

    cdef int claim(self, uint64_t count, const char* what) except -1 with gil:
        cdef uint64_t offset = offset_of(self)
        if self.size >= 0 and count > <uint64_t>self.size - min(offset, <uint64_t>self.size):
            cause = f"a length claims {count:,} {what.decode()}, but only {self.size - offset:,} bytes follow"
            raise Truncated(cause, offset=offset)
        return 0

    cdef int check_string_size(self, uint64_t size) except -1 with gil:
        cdef uint64_t offset = offset_of(self), limit = MAX_STRING_BYTES, following
        if size <= limit:
            return self.claim(size, "bytes")
        if self.size >= 0:
            following = <uint64_t>self.size - min(offset, <uint64_t>self.size)
            if size <= following:
                return self.refuse_long_string(size)
        else:
            # In a pipe, the only way to tell a damaged length from a real long string is to keep reading.
            self.refill(1)
            while left_in(&self.window):
                self.window.at = self.window.end
                if offset_of(self) - offset > limit:
                    raise StringTooLong(size, limit)
                self.refill(1)
            following = offset_of(self) - offset
        raise Truncated(f"{past_the_limit(size, limit)}, but only {following:,} bytes follow", offset=offset)

    cdef int refuse_long_string(self, uint64_t size) except -1:
        if self.long_strings is None:
            raise StringTooLong(size, MAX_STRING_BYTES)
        self.long_strings.append(offset_of(self))
        return 0

    cdef uint64_t read_long_length(self, uint8_t first) except? -1 nogil:
        if first < 0x80:
            return (first & 0x3F) << 8 | read(self, 1)[0]
        if first == 0x80:
            return big32(read(self, 4))
        if first == 0x81:
            return big64(read(self, 8))
        raise Damaged(f"byte 0x{first:02x} is not a valid start for a length", offset=offset_of(self) - 1)

    cdef int read_other_string(self, uint8_t first, Item* item, Buffer scratch, Want want) except -1 nogil:
        cdef int width
        cdef uint64_t size, piece
        if FIRST_INTEGER <= first < COMPRESSED:
            width = 1 << (first & 3)
            set_number(item, signed_little(read(self, width), width))
            return 0
        if first == COMPRESSED:
            return self.read_compressed(item, scratch, want)
        size = self.read_long_length(first)
        if size <= left_in(&self.window):
            item.data, item.size = read(self, size), size
            return 0
        self.check_string_size(size)
        scratch.size, self.passed_over = 0, size if want != CONTENT else 0
        while size:  # Read in pieces, so that a false length cannot use up memory.
            if not left_in(&self.window):
                self.fill(1)
            piece = min(size, left_in(&self.window))
            put(scratch, read(self, piece), piece if want == CONTENT else 0)
            size -= piece
        item.data, item.size = scratch.data, scratch.size
        return 0

    cdef int read_compressed(self, Item* item, Buffer scratch, Want want) except -1 nogil:
        cdef uint64_t left = read_length(self)
        cdef uint64_t plain_size = read_length(self), offered
        cdef size_t produced = 0
        cdef Span piece
        self.saw_compression = True
        if left > left_in(&self.window):
            self.check_string_size(left)
        if plain_size > left * MAX_EXPANSION:
            raise Damaged(f"a length claims that {left:,} compressed bytes expand to {plain_size:,}")
        if plain_size > WINDOW_BYTES:
            with gil:
                if plain_size > MAX_STRING_BYTES:
                    self.refuse_long_string(plain_size)
        self.expanded_bytes += plain_size
        scratch.size, self.passed_over = 0, plain_size if want != CONTENT else 0
        while left:
            if left_in(&self.window) < min(left, <uint64_t>MAX_OPERATION):
                self.fill(min(left, <uint64_t>MAX_OPERATION))
            offered = min(left, left_in(&self.window))
            piece.at, piece.end = self.window.at, self.window.at + offered
            if want == CONTENT:
                inflate(&piece, scratch, plain_size)
                produced = scratch.size
            elif want == SOUNDNESS:
                measure(&piece, &produced)
            else:
                piece.at, produced = piece.end, plain_size
            if piece.at == self.window.at:
                break
            left -= piece.at - self.window.at
            self.window.at = piece.at
        if left or produced != plain_size or not plain_size:
            raise Damaged(f"a compressed string does not expand to the {plain_size:,} bytes that it claims")
        item.data, item.size = scratch.data, scratch.size
        return 0

    cdef bytes read_bytes(self, Buffer scratch):
        cdef Item item
        read_string(self, &item, scratch, CONTENT)
        return item_bytes(&item)

    cdef int start_capture(self, Spool spool) except -1:
        """Starts to copy the raw bytes that are read into `spool`."""
        self.capture, self.captured = spool, self.window.at
        return 0

    cdef object end_capture(self):
        cdef Spool spool = self.capture
        cdef size_t size = self.window.at - self.captured
        self.capture = None
        if not spool.size and not spool.drained:
            return self.captured[:size]
        spool.stream(self.captured, size)
        return spool.finish()
