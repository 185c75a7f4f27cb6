cimport cython
from cpython.ref cimport PyObject
from libc.stdint cimport int64_t, uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer
from rdbkit.rdb.grammar._cursor cimport Cursor


cdef enum:
    UNTIMED = -1
    RECENT_VERBS = 256


cdef enum Role:
    DATA
    SELECT
    MULTI
    EXEC


# A labelled command follows a 64-bit word, which has its offset in its own file above these bits. A word
# follows for each of the last three bits that is set, and is otherwise as for the command before.
cdef enum Label:
    IN_TRANSACTION = 1
    TIME_IS_EXACT = 2
    HAS_DB = 4
    HAS_TIME = 8
    HAS_UNIT = 16  # Without this bit, the command is a unit of its own.
    LABEL_BITS = 8


cdef struct Word:
    size_t at
    size_t size


cdef struct Spelling:
    uint8_t letters[16]
    size_t size
    PyObject* verb


@cython.final
cdef class Verb:
    cdef readonly bytes name
    cdef readonly object signature
    cdef readonly bint is_skipped
    cdef readonly bint writes
    cdef readonly uint64_t count
    cdef readonly uint64_t first_at
    cdef object memo  # Code that drives the scanner may cache anything here.
    cdef Role role
    cdef bint is_container
    cdef bint has_fixed_keys
    cdef int arity, first_key, last_key, key_step


@cython.final
cdef class Scanner:
    cdef Cursor cursor
    cdef object vocabulary
    cdef object crc_of_range
    cdef Scanner clock
    cdef bint is_shallow
    cdef bint is_labelled
    cdef Buffer text, index, places
    cdef const uint8_t* base  # The latest command's words start here, in the window or in `text`.
    cdef size_t count
    cdef Spelling recent[RECENT_VERBS]
    cdef int64_t sealed_ms
    cdef uint64_t covered_start, covered_end, unchecked_before

    cdef public uint64_t end
    cdef readonly dict verbs
    cdef readonly Verb verb
    cdef readonly uint64_t start, unit, committed, sealed, commands, db, highest_db
    cdef readonly list unsealed, landmarks
    cdef readonly uint64_t seal_end, seals, vouched, stamps, unstamped
    cdef readonly int64_t stamp_ms, time_ms, first_ms, last_ms
    cdef readonly bint in_transaction, in_annotation, time_is_exact
    cdef readonly object nested_multi, lone_exec, misfit

    cdef bint advance(self) except -1
    cdef bint read_labelled(self) except -1
    cpdef list argv(self)
    cdef Py_ssize_t find_keys(self, bint written) except -1
    cdef int read_record(self) except -1
    cdef size_t available(self, size_t wanted) except 0
    cdef int64_t read_header(self, uint8_t mark) except -1
    cdef bint read_plain_command(self) except -1
    cdef int read_any_command(self) except -1
    cdef int check_limit(self, uint64_t size) except -1
    cdef int read_command(self) except -1
    cdef int read_word(self, uint64_t size, bint is_wanted) except -1
    cdef Verb find_verb(self)
    cdef Verb verb_named(self, bytes name)
    cdef int follow_role(self) except -1
    cdef int read_time(self) except -1
    cdef int read_annotation(self) except -1
    cdef int read_seal(self, const uint8_t* line, size_t size) except -1
    cdef void note_time(self, int64_t moment_ms) noexcept


cdef inline size_t word_size(Scanner scanner, size_t position) noexcept:
    return (<Word*>scanner.index.data)[position].size


cdef inline const uint8_t* word_data(Scanner scanner, size_t position) noexcept:
    """Returns a word of the latest command. `position` must be below `scanner.count`."""
    return scanner.base + (<Word*>scanner.index.data)[position].at


cdef inline size_t key_place(Scanner scanner, size_t number) noexcept:
    """Returns the position of a key. `number` must be below the count that `find_keys` returned."""
    return (<size_t*>scanner.places.data)[number]


cdef inline bint has_right_arity(Scanner scanner) noexcept:
    cdef int64_t arity = scanner.verb.arity
    return <int64_t>scanner.count == arity or <int64_t>scanner.count >= -arity > 0
