"""Parses numbers with the C library, so that they come out exactly as in Redis."""

cimport cython
cimport libc.errno as system
from libc.float cimport LDBL_MAX
from libc.math cimport isinf, isnan
from libc.stdint cimport INT64_MAX, INT64_MIN, int64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport strtod

from rdbkit.kernels._text cimport parse_canonical_integer


cdef extern from "<stdlib.h>":
    long double strtold(const char* text, char** end)

cdef enum:
    LONGEST_DECIMAL = 5120


def parse_integer(text):
    """Returns None unless the text is a 64-bit integer in its canonical form."""
    cdef int64_t number
    cdef bytes data = text if type(text) is bytes else bytes(text[:21])
    return number if parse_canonical_integer(data, len(data), &number) else None


def parse_float(bytes text not None):
    """Returns None for NaN, overflow, underflow, or any extra text around the number."""
    cdef const char* start = text
    cdef char* end
    system.errno = 0
    cdef double number = strtod(start, &end)
    return number if is_sound(text, end - start, number) else None


def parse_leading_float(bytes text not None):
    """Returns the number that the text starts with (or 0), and whether it used the whole text."""
    cdef const char* start = text
    cdef char* end
    cdef double number = strtod(start, &end)
    return number, end[0] == 0


cdef inline bint is_sound(bytes text, Py_ssize_t used, long double number) except -1:
    if not text or used != len(text) or isnan(number) or text[:1].isspace():
        return False
    return system.errno != system.ERANGE or not (isinf(number) or number == 0)


cdef long double extended(bytes text) except? -1:
    cdef const char* start = text
    cdef char* end
    system.errno = 0
    cdef long double number = strtold(start, &end)
    if len(text) >= LONGEST_DECIMAL or not is_sound(text, end - start, number):
        raise ValueError(text)
    return number


def parse_extended(bytes text not None, int factor=1):
    """Parses and multiplies as a long double, and only then rounds. Returns None for a bad number."""
    try:
        return <double>(extended(text) * factor)
    except ValueError:
        return None


def add_decimals(bytes a not None, bytes b not None):
    """Adds as long doubles, and prints the sum with 17 decimal places.

    Returns None if the sum is not finite, and raises ValueError for a bad operand.
    """
    cdef long double total = extended(a) + extended(b)
    return None if isnan(total) or isinf(total) else to_17_places(total)


cdef bytes to_17_places(long double number):
    cdef char text[LONGEST_DECIMAL]
    cdef bytes printed = text[:snprintf(text, LONGEST_DECIMAL, "%.17Lf", number)].rstrip(b"0").rstrip(b".")
    return b"0" if printed == b"-0" else printed


@cython.final
cdef class Extended:
    """Wraps a long double. Text that is not a number raises ValueError."""

    cdef long double number

    def __init__(self, bytes text not None):
        self.number = extended(text)

    @staticmethod
    def largest():
        return made_of(LDBL_MAX)

    def __add__(self, Extended other not None):
        return made_of(self.number + other.number)

    def __sub__(self, Extended other not None):
        return made_of(self.number - other.number)

    def __neg__(self):
        return made_of(-self.number)

    def __lt__(self, Extended other not None):
        return self.number < other.number

    def __gt__(self, Extended other not None):
        return self.number > other.number

    @property
    def is_finite(self):
        return not (isnan(self.number) or isinf(self.number))

    def whole_part(self):
        """Returns None if the number does not fit in 64 bits."""
        return <int64_t>self.number if INT64_MIN <= self.number <= INT64_MAX else None

    def to_17_places(self):
        return to_17_places(self.number)

    def to_17_digits(self):
        cdef char text[32]
        return b"nan" if isnan(self.number) else text[:snprintf(text, sizeof(text), "%.17Lg", self.number)]


cdef Extended made_of(long double number):
    cdef Extended made = Extended.__new__(Extended)
    made.number = number
    return made
