cimport cython
from libc.stdint cimport uint8_t, uint16_t, uint64_t


cdef enum:
    LONGEST_PATTERN = 200
    LONGEST_WORD = 64
    MEMOS = 512
    MEMO_BYTES = 32

cdef enum:  # These are the classes of bytes.
    SEPARATOR = 1
    JOINER = 2  # A joiner ends a word, but can also be part of an ID.
    DIGIT = 4
    NOT_HEX = 8
    UPPER = 16
    LOWER = 32
    NOT_ASCII = 64
    CONTROL = 128
    AT_SIGN = 256
    GLOB_SIGN = 512


cdef struct Memo:
    uint64_t outline[4]  # This is a name with 0 for each digit.
    size_t key_size
    uint8_t pattern[MEMO_BYTES]
    size_t size
    uint64_t hash


@cython.final
cdef class PrefixRules:
    cdef uint16_t classes[256]
    cdef uint8_t written[LONGEST_PATTERN + 2 * LONGEST_WORD + 8]
    cdef Memo memos[MEMOS]
    cdef bint has_kept_digits
    cdef readonly tuple globs
    cdef readonly bytes separators, joiners
    # These four describe the pattern that `apply` found last.
    cdef const uint8_t* pattern
    cdef size_t size
    cdef uint64_t hash
    cdef bint is_given

    cdef PrefixRules copy(self)
    cdef int apply(self, const uint8_t* key, size_t size) except -1 nogil
    cdef inline void recall(self, const uint8_t* key, size_t size) noexcept nogil
    cdef void work_out(self, const uint8_t* key, size_t size) noexcept nogil
    cdef size_t generalise(self, const uint8_t* key, size_t size) noexcept nogil
    cdef inline uint8_t* put_word(
        self, uint8_t* out, const uint8_t* word, size_t size, int classes
    ) noexcept nogil
    cdef inline uint8_t* put_star(self, uint8_t* out) noexcept nogil
    cdef uint8_t* put_numbered(
        self, uint8_t* out, const uint8_t* word, size_t size, int classes
    ) noexcept nogil
    cdef bint is_token(self, const uint8_t* word, size_t size, int classes) noexcept nogil
    cdef inline bint is_uuid(self, const uint8_t* text, size_t size) noexcept nogil
