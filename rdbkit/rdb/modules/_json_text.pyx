"""Checks and measures JSON text without building it, and writes its pieces as RedisJSON spells them."""

from libc.math cimport fabs, isfinite, pow, signbit
from libc.string cimport memchr, memcmp, memset

from rdbkit.kernels._allocation cimport allocation, power_of_two
from rdbkit.kernels._buffer cimport (
    digits_before, drain_if_full, put, put_byte, put_literal, put_signed, room
)
from rdbkit.kernels._span cimport Span, left_in, little64, take
from rdbkit.kernels._text cimport (
    BASE64, is_c1_control, parse_double, shortest_digits, spelling_of, unplain_bytes
)

from rdbkit.rdb.modules.faults import BadContents, Unfamiliar

DEEPEST_DOCUMENT = DEEPEST

cdef enum:
    END = 256
    STRING_OVERHEAD = 16  # RedisJSON keeps every string in one table, so that equal strings are shared.


cdef struct Scan:
    Span text
    const uint8_t* start
    Shape* shape
    bint has_high_bytes


cdef int refuse(Scan* scan, const char* problem) except -1 with gil:
    raise BadContents(f"the JSON document {problem.decode()} at byte {scan.text.at - scan.start}")


cdef inline int peek(Scan* scan) noexcept nogil:
    return <int>scan.text.at[0] if left_in(&scan.text) else <int>END


cdef inline bint skips(Scan* scan, int byte) noexcept nogil:
    if peek(scan) != byte:
        return False
    scan.text.at += 1
    return True


cdef inline int next_token(Scan* scan) noexcept nogil:
    while peek(scan) in (32, 9, 10, 13):
        scan.text.at += 1
        scan.shape.needs_tidying = True
    return peek(scan)


cdef inline size_t skip_digits(Scan* scan) noexcept nogil:
    cdef const uint8_t* start = scan.text.at
    while 48 <= peek(scan) <= 57:
        scan.text.at += 1
    return scan.text.at - start


cdef int scan_code_unit(Scan* scan) except -1 nogil:
    cdef int unit = 0, digit, _
    for _ in range(4):
        digit = peek(scan)
        if not (48 <= digit <= 57 or 97 <= digit | 32 <= 102):
            refuse(scan, "has a bad escape")
        unit = unit << 4 | (digit - 48 if digit <= 57 else (digit | 32) - 87)
        scan.text.at += 1
    return unit


cdef int scan_escape(Scan* scan) except -1 nogil:
    cdef int half
    cdef bint is_paired
    if skips(scan, b"u"):
        half = scan_code_unit(scan) >> 10
        is_paired = half == 0x36 and skips_word(scan, "\\u", 2) and scan_code_unit(scan) >> 10 == 0x37
        if half in (0x36, 0x37) and not is_paired:
            refuse(scan, "has half of a surrogate pair")
    elif peek(scan) == END or take(&scan.text, 1)[0] not in b'"\\/bfnrt':
        refuse(scan, "has a bad escape")
    return 0


cdef int scan_string(Scan* scan) except -1 nogil:
    """Starts after the opening quote."""
    cdef uint64_t stops
    cdef int byte
    while True:
        if left_in(&scan.text) >= 8:
            stops = unplain_bytes(little64(scan.text.at))
            if not stops:
                scan.text.at += 8
                continue
            scan.text.at += trailing_zeros(stops) >> 3
        byte = peek(scan)
        if byte < 32 or byte == END:
            refuse(scan, "ends inside a string" if byte == END else "has a control character")
        scan.text.at += 1
        if byte == b'"':
            return 0
        if byte == b"\\":
            scan_escape(scan)
        elif byte >= 127:
            scan.has_high_bytes = True


cdef int scan_number(Scan* scan) except -1 nogil:
    cdef const uint8_t* start = scan.text.at
    cdef size_t digits, exponent_digits = 0
    cdef double number
    cdef bint is_whole = True, is_sound
    skips(scan, b"-")
    digits = 1 if skips(scan, b"0") else skip_digits(scan)
    is_sound = digits > 0
    if skips(scan, b"."):
        is_whole, is_sound = False, is_sound and skip_digits(scan) > 0
    if skips(scan, b"e") or skips(scan, b"E"):
        if not skips(scan, b"+"):
            skips(scan, b"-")
        exponent_digits = skip_digits(scan)
        is_whole, is_sound = False, is_sound and exponent_digits > 0
    if not is_sound:
        scan.text.at = start
        refuse(scan, "has no value")
    if digits > 200 or exponent_digits > 2:
        parse_double(start, scan.text.at - start, &number)
        if not isfinite(number):
            refuse(scan, "has a number out of range")
    scan.shape.memory += 16 if not is_whole or digits > 7 else 8 if digits > 2 else 0
    return 0


cdef bint skips_word(Scan* scan, const char* word, size_t size) noexcept nogil:
    if left_in(&scan.text) < size or memcmp(scan.text.at, word, size):
        return False
    scan.text.at += size
    return True


cdef int scan_container(Scan* scan, bint is_object, int depth) except -1 nogil:
    """Starts after the opening bracket."""
    cdef int closing = b"}" if is_object else b"]"
    cdef uint64_t count = 0, capacity
    if depth > DEEPEST:
        raise Unfamiliar
    scan.shape.depth = max(scan.shape.depth, depth)
    while next_token(scan) != closing:
        if count and not skips(scan, b","):
            refuse(scan, "lacks a comma or a closing bracket")
        if is_object:
            next_token(scan)
            if not skips(scan, b'"'):
                refuse(scan, "lacks a member's name")
            scan_string(scan)
            next_token(scan)
            if not skips(scan, b":"):
                refuse(scan, "lacks a colon")
        scan_value(scan, depth)
        count += 1
    scan.text.at += 1
    if count:
        capacity = power_of_two(max(count, <uint64_t>4))
        scan.shape.memory += allocation(16 + capacity * (26 if is_object else 8))
    return 0


cdef int scan_value(Scan* scan, int depth) except -1 nogil:
    cdef int first = next_token(scan)
    cdef const uint8_t* start = scan.text.at
    scan.shape.values += 1
    if skips(scan, b'"'):
        scan_string(scan)
        scan.shape.memory += allocation(14 + (scan.text.at - start)) + STRING_OVERHEAD
    elif skips(scan, b"{") or skips(scan, b"["):
        scan_container(scan, first == b"{", depth + 1)
    elif first < b"a" or not (
        skips_word(scan, "true", 4) or skips_word(scan, "false", 5) or skips_word(scan, "null", 4)
    ):
        scan_number(scan)
    return 0


cdef int scan_json(const uint8_t* data, size_t size, Shape* shape) except -1 nogil:
    """The memory is RedisJSON's. It leaves out the names of members, which documents share."""
    cdef Scan scan = Scan(Span(data, data + size), data, shape, False)
    shape[0] = Shape(0, 8, 0, False)
    scan_value(&scan, 0)
    if next_token(&scan) != END:
        refuse(&scan, "goes on after its end")
    if scan.has_high_bytes:
        shape.needs_tidying |= has_controls(data, size)
    return 0


cdef bint has_controls(const uint8_t* data, size_t size) except -1 nogil:
    """Checks that JSON text is UTF-8, and says whether it may have a character that a terminal obeys."""
    if spelling_of(data, size) == BASE64:
        raise BadContents("the JSON document is not UTF-8")
    return memchr(data, 127, size) != NULL or memchr(data, 0xC2, size) != NULL


cdef int put_json(Sink out, const uint8_t* data, size_t size, bint needs_tidying) except -1 nogil:
    """Writes valid JSON on one line, with no character that a terminal obeys."""
    cdef size_t at = 0
    cdef bint in_string = False
    if not needs_tidying:
        return out.stream(data, size)
    while at < size:
        if data[at] == 127 or (at + 1 < size and is_c1_control(data + at)):
            at += data[at] != 127
            put_escape(out, data[at])
        elif data[at] == b"\\" and at + 1 < size:
            put(out, data + at, 2)
            at += 1
        elif in_string or data[at] > 32:
            in_string ^= data[at] == b'"'
            put_byte(out, data[at])
        at += 1
        drain_if_full(out)
    return 0


cdef int put_escape(Buffer out, uint8_t code) except -1 nogil:
    cdef const char* digits = "0123456789abcdef"
    put_literal(out, "\\u00")
    put_byte(out, digits[code >> 4])
    return put_byte(out, digits[code & 15])


cdef int put_quoted(Buffer out, const uint8_t* data, size_t size) except -1 nogil:
    cdef const char* letters = "btn.fr"
    cdef size_t at, start = 0, plain = 0
    while size - plain >= 8 and not unplain_bytes(little64(data + plain)):
        plain += 8
    put_byte(out, b'"')
    for at in range(plain, size):
        if data[at] >= 32 and data[at] != b'"' and data[at] != b"\\":
            continue
        put(out, data + start, at - start)
        start = at + 1
        if data[at] >= 32 or data[at] in (8, 9, 10, 12, 13):
            put_byte(out, b"\\")
            put_byte(out, data[at] if data[at] >= 32 else letters[data[at] - 8])
        else:
            put_escape(out, data[at])
    put(out, data + start, size - start)
    return put_byte(out, b'"')


cdef double times_power_of_ten(double number, int power) noexcept nogil:
    return number * pow(10, power) if power >= 0 else number / pow(10, -power)


cdef int put_zeros(Buffer out, size_t count) except -1 nogil:
    memset(room(out, count), b"0", count)
    out.size += count
    return 0


cdef int put_decimal(Buffer out, uint64_t digits, int power) except -1 nogil:
    """Writes `digits` times ten to the `power`, so that it reads back as a float and not as an integer."""
    cdef uint8_t space[20]
    while digits and digits % 10 == 0:
        digits, power = digits // 10, power + 1
    cdef uint8_t* first = digits_before(space + 20, digits)
    cdef int count = space + 20 - first, point = count + power
    if 0 < point <= 16:
        put(out, first, min(count, point))
        put_zeros(out, max(power, 0))
        put_byte(out, b".")
        return put(out, first + point, -power) if power < 0 else put_byte(out, b"0")
    if -5 < point <= 0:
        put_literal(out, "0.")
        put_zeros(out, -point)
        return put(out, first, count)
    put_byte(out, first[0])
    if count > 1:
        put_byte(out, b".")
        put(out, first + 1, count - 1)
    put_byte(out, b"e")
    return put_signed(out, point - 1)


cdef int put_float(Buffer out, double number) except -1 nogil:
    cdef double size = fabs(number), scale = 1
    cdef uint64_t digits = 0
    cdef int power = 0
    if not isfinite(number):
        raise BadContents("the JSON document has a number that is not finite")
    if signbit(number):
        put_byte(out, b"-")
    # Most numbers have few decimals, and the general algorithm is ten times slower.
    while power > -7 and size * scale < 1e15:
        digits = <uint64_t>(size * scale + 0.5)
        if digits / scale == size:
            return put_decimal(out, digits, power)
        scale, power = scale * 10, power - 1
    digits = shortest_digits(size, &power)
    return put_decimal(out, digits, power)


def measure_json(bytes text not None):
    """Returns the document's number of values, its memory and its depth. Raises BadContents or Unfamiliar."""
    cdef Shape shape
    scan_json(text, len(text), &shape)
    return shape.values, shape.memory, shape.depth


def json_scalar(value):
    """Returns the JSON for a float, or for the bytes of a string."""
    cdef Buffer out = Buffer()
    if isinstance(value, bytes):
        put_quoted(out, <bytes>value, len(value))
    else:
        put_float(out, value)
    return out.to_bytes()


cdef extern from * nogil:
    int trailing_zeros "__builtin_ctzll"(uint64_t number) noexcept
