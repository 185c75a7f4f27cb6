"""Parses an AOF after its RDB preamble: commands in RESP, and annotation lines that begin with `#`."""

cimport cython
from cpython.buffer cimport PyBUF_READ
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport INT32_MAX, UINT64_MAX
from libc.string cimport memchr, memcmp, memcpy

from rdbkit.kernels._buffer cimport put, room
from rdbkit.kernels._span cimport Span, left_in, little16, little64
from rdbkit.kernels._text cimport parse_canonical_integer
from rdbkit.protocol._headers cimport CRLF, take_header
from rdbkit.rdb.grammar._cursor cimport offset_of, read

from rdbkit.aof.seals import unreadable_seal
from rdbkit.errors import BadChecksum, Damaged, Error, Truncated
from rdbkit.io.limits import LengthPastTheEnd, StringTooLong, past_the_limit
from rdbkit.kernels.crc64 import crc64
from rdbkit.protocol.reach import READS_SOME_KEYS, key_positions
from rdbkit.rdb.grammar import _cursor

cdef enum:
    LONGEST_HEADER = 21
    LONGEST_ANNOTATION = 1024
    LONGEST_NAME = 128
    PLAIN_WORDS = 1024
    LANDMARK_BYTES = 4 << 20

LAST_LABEL = b"\xff" * 32  # The reader of a header looks further ahead than one label.

cdef int64_t YEAR_10000 = 253402300800
cdef dict ROLES = {"select": SELECT, "multi": MULTI, "exec": EXEC}


@cython.final
cdef class Verb:
    """Holds a command's name, including any subcommand, and counts how often one scanner has met it."""

    def __init__(self, bytes name not None, vocabulary):
        self.name, self.is_skipped = name, vocabulary.skips(name)
        self.signature = signature = vocabulary.signature_of(name)
        self.is_container = vocabulary.is_container(name)
        self.writes, self.arity = True, -1
        if signature is not None:
            self.writes = "write" in signature.flags or signature.name in ("eval", "evalsha", "fcall")
            self.arity = signature.arity
            self.role = ROLES.get(signature.name, DATA)
            self.first_key, self.last_key, self.key_step = signature.key_range
            self.has_fixed_keys = signature.key_rule is None and signature.name not in READS_SOME_KEYS

    def names(self):
        """Returns the name in the AOF and the standard name, each with and without the subcommand."""
        usual = self.signature.name.upper().replace("|", " ").encode() if self.signature else self.name
        return {self.name, usual, self.name.partition(b" ")[0], usual.partition(b" ")[0]}


@cython.final
cdef class Scanner:
    """Reads commands up to the offset `end`. It checks seals if `crc_of_range(start, end)` is given.

    A seal follows its commands, so their times come from `clock`, another scanner that runs ahead.

    With `is_labelled`, it reads commands that were picked out of a file, and gives them the offsets, times
    and databases that they have there. They must be followed by LAST_LABEL.
    """

    def __init__(
        self,
        Cursor cursor not None,
        uint64_t end,
        vocabulary,
        *,
        crc_of_range=None,
        clock=None,
        stamp_ms=-1,
        db=0,
        is_labelled=False,
    ):
        self.is_labelled = is_labelled
        self.cursor, self.end, self.vocabulary, self.crc_of_range = cursor, end, vocabulary, crc_of_range
        self.clock, self.stamp_ms, self.db = clock, stamp_ms, db
        self.text, self.index, self.places, self.verbs = Buffer(), Buffer(), Buffer(), {}
        self.unsealed, self.landmarks = [], []
        room(self.index, PLAIN_WORDS * sizeof(Word))
        self.start = self.committed = self.sealed = self.seal_end = offset_of(cursor)
        self.time_ms = self.first_ms = self.last_ms = UNTIMED

    @property
    def offset(self):
        return self.start + 1 if self.is_labelled else offset_of(self.cursor)

    def __iter__(self):
        return self

    def __next__(self):
        if not self.advance():
            raise StopIteration
        return self.argv()

    cpdef list argv(self):
        cdef size_t count = self.index.size // sizeof(Word), at
        return [word_data(self, at)[:word_size(self, at)] for at in range(count)]

    def written_keys(self):
        places = [key_place(self, number) for number in range(self.find_keys(True))]
        return [word_data(self, place)[:word_size(self, place)] for place in places]

    def skip_all(self):
        """Reads to the end without holding long arguments in memory."""
        cdef uint64_t landmark = self.committed
        self.is_shallow = True
        try:
            while self.advance():
                if self.committed - landmark >= LANDMARK_BYTES:
                    landmark = self.committed
                    self.landmarks.append(landmark)
        finally:
            self.is_shallow = False

    def forget_input(self):
        """Releases the input and the buffers, and keeps only the totals."""
        self.cursor, self.end, self.crc_of_range, self.clock = Cursor.over_bytes(b""), 0, None, None
        self.text, self.index, self.count = Buffer(), Buffer(), 0

    cdef Py_ssize_t find_keys(self, bint written) except -1:
        cdef Verb verb = self.verb
        cdef size_t place = verb.first_key
        cdef size_t last = verb.last_key if verb.last_key >= 0 else self.count + verb.last_key
        self.places.size = 0
        if not has_right_arity(self) or self.index.size != self.count * sizeof(Word):
            return 0
        if verb.has_fixed_keys:
            while 0 < place <= min(last, self.count - 1):
                put(self.places, &place, sizeof(place))
                place += verb.key_step
        else:
            for place in key_positions(verb.signature, self.argv(), written):
                put(self.places, &place, sizeof(place) if place < self.count else 0)
        return self.places.size // sizeof(place)

    cdef bint read_labelled(self) except -1:
        if left_in(&self.cursor.window) < 8:
            self.cursor.fill(8)
        cdef uint64_t label = little64(self.cursor.window.at), end = self.end
        if label >> LABEL_BITS >= end:
            return False
        read(self.cursor, 8)
        self.in_transaction, self.time_is_exact = label & IN_TRANSACTION != 0, label & TIME_IS_EXACT != 0
        if label & HAS_DB:
            self.db = little64(read(self.cursor, 8))
        if label & HAS_TIME:
            self.time_ms = <int64_t>little64(read(self.cursor, 8))
        self.unit = little64(read(self.cursor, 8)) if label & HAS_UNIT else label >> LABEL_BITS
        self.start, self.end = offset_of(self.cursor), UINT64_MAX
        if not self.read_plain_command():
            self.read_any_command()
        self.start, self.end, self.verb = label >> LABEL_BITS, end, self.find_verb()
        self.commands += 1
        return True

    cdef bint advance(self) except -1:
        if self.is_labelled:
            return self.read_labelled()
        try:
            while offset_of(self.cursor) < self.end:
                self.read_record()
                if not self.in_annotation:
                    return True
        except Error as error:
            if error.offset is None or isinstance(error, Truncated):
                error.offset = self.start
            raise
        return False

    cdef inline int read_record(self) except -1:
        self.start, self.count, self.index.size = offset_of(self.cursor), 0, 0
        if not left_in(&self.cursor.window):
            self.cursor.fill(1)
        self.in_annotation = self.cursor.window.at[0] == b"#"
        return self.read_annotation() if self.in_annotation else self.read_command()

    cdef inline size_t available(self, size_t wanted) except 0:
        """Loads up to `wanted` bytes and returns their count. Raises Truncated if there are none."""
        wanted = min(wanted, self.end - offset_of(self.cursor))
        if not wanted:
            raise Truncated("the AOF ends inside a command")
        if left_in(&self.cursor.window) < wanted:
            self.cursor.fill(wanted)
        return wanted

    cdef inline int64_t read_header(self, uint8_t mark) except -1:
        cdef size_t size = self.available(LONGEST_HEADER), at = 1
        cdef const uint8_t* line = self.cursor.window.at
        cdef int64_t number = 0
        if line[0] != mark:
            found = "a blank line" if line[0] in b"\r\n" else f"the byte 0x{line[0]:02x}"
            raise Damaged(f"there is {found} where a {chr(mark)} belongs")
        while at < min(size, <size_t>LONGEST_HEADER - 2) and 48 <= line[at] <= 57:
            number = 10 * number + (line[at] - 48)
            at += 1
        cdef bint has_digits = at > 1
        at += at < size and line[at] == b"\r"
        if at == size:
            raise Truncated("the AOF ends inside a command")
        if not has_digits or line[at] != b"\n":
            raise Damaged("a count or length is not a number")
        self.cursor.window.at += at + 1
        return number

    cdef inline bint read_plain_command(self) except -1:
        """Parses a short, valid command that is wholly in the window. Otherwise it reads nothing."""
        cdef Span rest = self.cursor.window
        cdef size_t count, position, size
        cdef Word* words = <Word*>self.index.data
        rest.end = rest.at + min(left_in(&rest), self.end - self.start)
        self.base = rest.at
        if not take_header(&rest, b"*", &count) or not 0 < count <= PLAIN_WORDS:
            return False
        for position in range(count):
            if not take_header(&rest, b"$", &size) or size + 2 > left_in(&rest):
                return False
            words[position] = Word(rest.at - self.base, size)
            rest.at += size + 2
            if little16(rest.at - 2) != CRLF:
                return False
        self.cursor.window.at, self.count, self.index.size = rest.at, count, count * sizeof(Word)
        return True

    cdef int read_any_command(self) except -1:
        cdef int64_t count = self.read_header(b"*"), position, size
        if not count:
            raise Damaged("a command has no name")
        self.text.shrink()
        self.index.size = 0
        for position in range(count):
            size = self.read_header(b"$")
            if <uint64_t>size > left_in(&self.cursor.window):
                self.check_limit(size)
            if <uint64_t>size + 2 > self.end - offset_of(self.cursor):
                raise Truncated(f"the AOF ends inside an argument of {size:,} bytes")
            self.read_word(size, not self.is_shallow or position < 2)
        self.base, self.count = self.text.data, count
        return 0

    cdef int check_limit(self, uint64_t size) except -1:
        """Refuses an argument that is past the limit, without reading it.

        A length that does not lead to the end of an argument is damage, which a repair can pass over.
        """
        cdef uint64_t limit = _cursor.MAX_STRING_BYTES, offset = offset_of(self.cursor)
        if size <= limit:
            return 0
        if self.cursor.stream is not None:  # Otherwise these bytes are from a server, and more will come.
            if size + 2 > self.end - offset:
                raise LengthPastTheEnd(size, limit)
            self.cursor.seek(offset + size)
            if little16(read(self.cursor, 2)) != CRLF:
                raise Damaged(f"{past_the_limit(size, limit)}, and the argument does not end there")
        raise StringTooLong(size, limit, offset=self.start)

    cdef inline int read_command(self) except -1:
        if not self.read_plain_command():
            self.read_any_command()
        self.verb = self.find_verb()
        if not self.verb.count:
            self.verb.first_at = self.start
        self.verb.count += 1
        if not self.in_transaction:
            self.unit = self.start
        self.commands += 1
        if not has_right_arity(self):
            self.misfit = self.misfit or (self.start, self.verb)
        elif self.verb.role != DATA:
            self.follow_role()
        self.unstamped += not self.stamps
        if not self.in_transaction:
            self.committed = offset_of(self.cursor)
        return self.read_time()

    cdef inline int read_word(self, uint64_t size, bint is_wanted) except -1:
        cdef Word word = Word(self.text.size, min(size, <uint64_t>LONGEST_NAME) if self.is_shallow else size)
        cdef uint64_t piece, wanted = word.size if is_wanted else 0
        cdef const uint8_t* ending
        if is_wanted:
            put(self.index, &word, sizeof(word))
        while size:  # Read in pieces, so that a false length cannot use up memory.
            self.available(1)
            piece = min(size, left_in(&self.cursor.window))
            put(self.text, read(self.cursor, piece), min(piece, wanted))
            size, wanted = size - piece, wanted - min(piece, wanted)
        ending = read(self.cursor, 2)
        if ending[0] != b"\r" or ending[1] != b"\n":
            raise Damaged("an argument does not end where its length says")
        return 0

    cdef inline Verb find_verb(self):
        cdef const uint8_t* name = word_data(self, 0)
        cdef size_t size = min(word_size(self, 0), <size_t>LONGEST_NAME)
        cdef Spelling* seen = NULL
        cdef Verb verb
        if 2 <= size <= sizeof(seen.letters):
            seen = &self.recent[(31 * name[0] + 7 * name[1] + 3 * name[size - 1] + size) % RECENT_VERBS]
            if seen.size == size and memcmp(seen.letters, name, size) == 0:
                return <Verb>seen.verb
        verb = self.verb_named(name[:size].upper().replace(b" ", b"\\x20"))
        if verb.is_container:
            if self.count > 1:
                size = min(word_size(self, 1), <size_t>LONGEST_NAME)
                return self.verb_named(verb.name + b" " + word_data(self, 1)[:size].upper())
        elif seen != NULL:
            memcpy(seen.letters, name, size)
            seen.size, seen.verb = size, <PyObject*>verb  # `self.verbs` keeps the object alive.
        return verb

    cdef Verb verb_named(self, bytes name):
        if name not in self.verbs:
            self.verbs[name] = Verb(name, self.vocabulary)
        return self.verbs[name]

    cdef int follow_role(self) except -1:
        cdef int64_t db
        if self.verb.role != SELECT:
            if self.in_transaction and self.verb.role == MULTI:
                self.nested_multi = self.nested_multi or (self.start, self.verb)
            elif not self.in_transaction and self.verb.role == EXEC:
                self.lone_exec = self.lone_exec or (self.start, self.verb)
            self.in_transaction = self.verb.role == MULTI
        elif parse_canonical_integer(word_data(self, 1), word_size(self, 1), &db) and 0 <= db <= INT32_MAX:
            self.db, self.highest_db = db, max(<uint64_t>db, self.highest_db)
        return 0

    cdef inline int read_time(self) except -1:
        cdef Scanner clock = self.clock
        self.time_ms, self.time_is_exact = self.stamp_ms, False
        if clock is not None:
            clock.is_shallow = True
            while clock.covered_end <= self.start and offset_of(clock.cursor) < clock.end:
                clock.read_record()
            if clock.covered_start <= self.start < clock.covered_end:
                self.time_ms, self.time_is_exact = clock.sealed_ms, True
        return 0

    cdef int read_annotation(self) except -1:
        cdef size_t size = self.available(LONGEST_ANNOTATION)
        cdef const uint8_t* line = self.cursor.window.at
        cdef const uint8_t* ending = <const uint8_t*>memchr(line, b"\n", size)
        cdef int64_t seconds
        if ending == NULL:
            if size < LONGEST_ANNOTATION:
                raise Truncated("the AOF ends inside an annotation")
            raise Damaged("an annotation has no end")
        size = ending + 1 - line
        if memchr(line, 0, size) != NULL:
            raise Damaged("there are zero bytes in an annotation")
        if size > 6 and memcmp(line, b"#SEAL:", 6) == 0:
            self.read_seal(line, size)
        # This is a seal whose "#SEAL:" is damaged.
        elif size > 42 and line[7] == line[21] == line[size - 19] == b":":
            raise unreadable_seal(line[:size])
        elif size > 6 and memcmp(line, b"#TS:", 4) == 0:
            size_of_number = size - 5 - (ending[-1] == b"\r")
            if parse_canonical_integer(line + 4, size_of_number, &seconds) and 0 <= seconds < YEAR_10000:
                self.stamp_ms, self.stamps = 1000 * seconds, self.stamps + 1
                self.note_time(self.stamp_ms)
        self.cursor.window.at += size
        if not self.in_transaction:
            self.committed = offset_of(self.cursor)
        return 0

    cdef int read_seal(self, const uint8_t* line, size_t size) except -1:
        cdef Span rest = Span(line + 6, line + size)
        cdef uint64_t version, moment_ms, length, stored, head = size - 18
        if not (
            take_number(&rest, 10, b":", &version)
            and version == 1
            and take_number(&rest, 10, b":", &moment_ms)
            and take_number(&rest, 10, b":", &length)
            and left_in(&rest) == 18
            and take_number(&rest, 16, b"\r", &stored)
            and left_in(&rest) == 1
        ):
            raise unreadable_seal(line[:size])
        self.covered_start, self.covered_end = self.start - min(length, self.start), self.start
        if self.crc_of_range is not None and self.covered_start >= self.unchecked_before:
            if length <= <uint64_t>(line - self.cursor.start):
                crc = crc64(PyMemoryView_FromMemory(<char*>line - length, length + head, PyBUF_READ), 0)
            else:
                crc = self.crc_of_range(self.covered_start, self.start + head)
            if crc != stored:
                covered = f"the {length:,} bytes before the seal at offset {self.start}"
                raise BadChecksum(f"{covered} are not as they were written", offset=self.covered_start)
        self.sealed_ms, self.stamp_ms, self.seals = moment_ms, UNTIMED, self.seals + 1
        if self.covered_start > self.seal_end and self.crc_of_range is not None:
            self.unsealed.append(range(self.seal_end, self.covered_start))
        self.vouched += min(length, self.start - self.seal_end) + size
        self.seal_end = self.start + size
        self.note_time(moment_ms)
        if not self.in_transaction:
            self.sealed = self.seal_end
        return 0

    cdef void note_time(self, int64_t moment_ms) noexcept:
        self.first_ms = moment_ms if self.first_ms == UNTIMED else self.first_ms
        self.last_ms = max(moment_ms, self.last_ms)


cdef bint take_number(Span* span, uint64_t base, uint8_t after, uint64_t* number) noexcept:
    cdef const uint8_t* start = span.at
    cdef uint8_t byte
    number[0] = 0
    while left_in(span) and span.at - start <= 18:
        byte = span.at[0]
        span.at += 1
        if byte == after:
            return span.at - start > 1
        if not (48 <= byte <= 57 or (base == 16 and 97 <= byte <= 102)):
            break
        number[0] = number[0] * base + (byte - 48 if byte <= 57 else byte - 87)
    return False
