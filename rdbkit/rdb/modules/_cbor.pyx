"""Turns the CBOR of RedisJSON's version 4 into the text that JSON.GET gives.

It is RFC 8949 with definite lengths. An array of numbers of one kind is a tag and packed little-endian items.
"""

from libc.math cimport fabs, floor, ldexp, log10, round
from libc.stdint cimport INT64_MAX, int64_t
from libc.string cimport memcpy

from rdbkit.kernels._buffer cimport put_byte, put_literal, put_signed, put_unsigned
from rdbkit.kernels._span cimport Span, left_in, signed_little, take
from rdbkit.rdb.modules._json_text cimport DEEPEST, put_decimal, put_float, put_quoted, times_power_of_ten

from rdbkit.rdb.modules.faults import BadContents, Unfamiliar

cdef enum Major:
    POSITIVE
    NEGATIVE
    BYTES
    TEXT
    ARRAY
    MAP
    TAG
    SIMPLE

cdef enum Sort:
    SIGNED
    UNSIGNED
    FLOAT


cdef struct Packing:
    uint64_t tag
    int sort
    int width
    int fraction_bits


cdef Packing PACKINGS[12]
for row, packing in enumerate((
    (72, SIGNED, 1, 0), (77, SIGNED, 2, 0), (78, SIGNED, 4, 0), (79, SIGNED, 8, 0),
    (64, UNSIGNED, 1, 0), (69, UNSIGNED, 2, 0), (70, UNSIGNED, 4, 0), (71, UNSIGNED, 8, 0),
    (84, FLOAT, 2, 10), (65536, FLOAT, 2, 7), (85, FLOAT, 4, 23), (86, FLOAT, 8, 52),
)):
    PACKINGS[row].tag, PACKINGS[row].sort, PACKINGS[row].width, PACKINGS[row].fraction_bits = packing


cdef struct Token:
    int major
    int width  # The argument has this many bytes of its own.
    uint64_t argument


cdef int refuse(const char* problem) except -1 with gil:
    raise BadContents(f"the JSON document's CBOR {problem.decode()}")


cdef inline const uint8_t* claimed(Span* span, uint64_t size) except NULL nogil:
    if size > left_in(span):
        refuse("ends too soon")
    return take(span, size)


cdef inline int read_token(Span* span, Token* token) except -1 nogil:
    cdef uint8_t first = claimed(span, 1)[0]
    cdef int _
    token[0] = Token(first >> 5, 0, first & 31)
    if token.argument > 27:
        raise BadContents(f"the JSON document's CBOR has the unexpected byte 0x{first:02x}")
    if token.argument >= 24:
        token.width, token.argument = 1 << (token.argument - 24), 0
        for _ in range(token.width):
            token.argument = token.argument << 8 | claimed(span, 1)[0]
    return 0


cdef double float_of(uint64_t bits, int width, int fraction_bits, double* step) except? -7e77 nogil:
    """Also sets `step` to the distance to the nearest other float of that width."""
    cdef int exponent_bits = 8 * width - 1 - fraction_bits, bias = (1 << (exponent_bits - 1)) - 1
    cdef int exponent = bits >> fraction_bits & ((1 << exponent_bits) - 1)
    cdef uint64_t fraction = bits & ((<uint64_t>1 << fraction_bits) - 1)
    cdef double number
    if exponent == 2 * bias + 1:
        refuse("has a number that is not finite")
    if width == 8:
        memcpy(&number, &bits, 8)
        return number
    step[0] = ldexp(1, max(exponent, 1) - bias - fraction_bits)
    number = step[0] * (fraction | <uint64_t>(exponent > 0) << fraction_bits)
    if not fraction and exponent > 1:
        step[0] /= 2
    return -number if bits >> (8 * width - 1) else number


cdef int put_narrow_float(Buffer out, double number, double step) except -1 nogil:
    """Writes the shortest decimal that is nearer to the number than to its neighbours."""
    cdef double size = fabs(number), digits
    if size == 0:
        return put_float(out, number)
    cdef int power = <int>floor(log10(step)) + 2
    while True:
        digits = round(times_power_of_ten(size, -power))
        if fabs(times_power_of_ten(digits, power) - size) < step * 0.4999999:
            break
        power -= 1
    if number < 0:
        put_byte(out, b"-")
    return put_decimal(out, <uint64_t>digits, power)


cdef uint64_t put_packed_array(Buffer out, Span* span, uint64_t tag) except? -1 nogil:
    cdef Token token
    cdef int sort, width, fraction_bits
    cdef uint64_t at, bits, spared = 0
    cdef double number, step = 0
    cdef Packing packing
    for packing in PACKINGS:
        if packing.tag == tag:
            break
    else:
        raise BadContents(f"the JSON document's CBOR has the unknown tag {tag}")
    sort, width, fraction_bits = packing.sort, packing.width, packing.fraction_bits
    read_token(span, &token)
    if token.major != BYTES or token.argument % width:
        refuse("has a malformed array of numbers")
    cdef const uint8_t* item = claimed(span, token.argument)
    put_byte(out, b"[")
    for at in range(token.argument // width):
        if at:
            put_byte(out, b",")
        bits = <uint64_t>signed_little(item, width) << (64 - 8 * width) >> (64 - 8 * width)
        if sort == SIGNED:
            put_signed(out, signed_little(item, width))
        elif sort == UNSIGNED:
            put_unsigned(out, bits)
        else:
            number = float_of(bits, width, fraction_bits, &step)
            if width == 8:
                put_float(out, number)
            else:
                put_narrow_float(out, number, step)
        item += width
        spared += (24 if sort == FLOAT else 8) - width
    put_byte(out, b"]")
    return spared


cdef int64_t put_value(Buffer out, Span* span, int depth) except -1 nogil:
    cdef Token token, name
    cdef uint64_t at, spared = 0
    cdef double step
    read_token(span, &token)
    if token.major == POSITIVE:
        put_unsigned(out, token.argument)
    elif token.major == NEGATIVE and token.argument <= <uint64_t>INT64_MAX:
        put_signed(out, -1 - <int64_t>token.argument)
    elif token.major == TEXT:
        put_quoted(out, claimed(span, token.argument), token.argument)
    elif token.major == ARRAY or token.major == MAP:
        if depth == DEEPEST:
            raise Unfamiliar
        put_literal(out, "{" if token.major == MAP else "[")
        for at in range(token.argument):
            if at:
                put_byte(out, b",")
            if token.major == MAP:
                read_token(span, &name)
                if name.major != TEXT:
                    refuse("has a member whose name is not text")
                put_quoted(out, claimed(span, name.argument), name.argument)
                put_byte(out, b":")
            spared += put_value(out, span, depth + 1)
        put_literal(out, "}" if token.major == MAP else "]")
    elif token.major == TAG:
        return put_packed_array(out, span, token.argument)
    elif token.major == SIMPLE and token.width >= 2:
        at = 10 if token.width == 2 else 23 if token.width == 4 else 52
        put_float(out, float_of(token.argument, token.width, at, &step))
    elif token.major == SIMPLE and not token.width and 20 <= token.argument <= 22:
        put_literal(out, "false" if token.argument == 20 else "true" if token.argument == 21 else "null")
    else:
        refuse("has a value that JSON cannot hold")
    return spared


cdef uint64_t put_cbor_as_json(Buffer out, const uint8_t* data, size_t size) except? -1 nogil:
    """Returns the memory that the packed arrays spare. The text's UTF-8 is not checked."""
    cdef Span span = Span(data, data + size)
    cdef uint64_t spared = put_value(out, &span, 0)
    if left_in(&span):
        refuse("goes on after its end")
    return spared


def cbor_as_json(bytes data not None):
    cdef Buffer out = Buffer()
    put_cbor_as_json(out, data, len(data))
    return out.to_bytes()
