"""Takes off the encodings that give text: Base64 anywhere in a string, and the escapes of JSON and URLs.

Any long word is valid Base64, so a run counts only if its content makes sense.
"""

from libc.stdint cimport uint32_t, uint64_t

from rdbkit.content._signs cimport find_magic, has_marks, has_opening, has_wide_text, may_be_headless
from rdbkit.kernels._buffer cimport room

cdef enum:
    SHORTEST_RUN = 8
    SHORTEST_SHIFTED_RUN = 20
    SHORTEST_INNER_TEXT = 10
    SHORTEST_OPENING = 9
    SHORTEST_WRAPPED_LINE = 60
    NO_DIGIT = 64

cdef enum Sense:
    NO_SENSE
    SOME_SENSE  # Some text lies among other bytes.
    FULL_SENSE


cdef struct Run:
    size_t start
    size_t end


cdef uint8_t SIXES[256]  # Both the standard alphabet and the one for URLs count.
cdef uint8_t NIBBLES[256]
cdef uint8_t UNESCAPED[256]
cdef uint8_t IS_TEXT[256]
LETTERS = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789"
for code in range(256):
    SIXES[code] = max((LETTERS + b"+/").find(code), (LETTERS + b"-_").find(code)) % (NO_DIGIT + 1)
    NIBBLES[code] = max(b"0123456789abcdef".find(code), b"0123456789ABCDEF".find(code)) % 17
    IS_TEXT[code] = 32 <= code < 127 or code in b"\t\n\r"
for code, byte in zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t'):
    UNESCAPED[code] = byte


cdef inline size_t end_of_digits(const uint8_t* data, size_t size, size_t at) noexcept nogil:
    while at < size and SIXES[data[at]] != NO_DIGIT:
        at += 1
    return at


cdef inline bint find_run(const uint8_t* data, size_t size, Run* run) noexcept nogil:
    """Moves `run` to the next one after its end. The full lines of wrapped Base64 are one run."""
    cdef uint64_t gaps = 1  # This has a bit for each of the latest bytes that is no digit.
    cdef size_t at, line, width
    for at in range(run.end, size):
        gaps = gaps * 2 + (SIXES[data[at]] >> 6)
        if not gaps & (1 << SHORTEST_RUN) - 1:
            break
    else:
        return False
    run.start = line = at + 1 - SHORTEST_RUN
    run.end = end_of_digits(data, size, at)
    width = run.end - run.start
    while width >= SHORTEST_WRAPPED_LINE and width % 4 == 0 and run.end - line == width:
        line = run.end + (run.end < size and data[run.end] == b"\r") + 1
        if line >= size or data[line - 1] != b"\n" or SIXES[data[line]] == NO_DIGIT:
            break
        run.end = end_of_digits(data, size, line)
    return True


cdef inline int decode(const uint8_t* data, size_t start, size_t end, Buffer out) except -1 nogil:
    cdef uint32_t bits = 0, held = 0
    cdef size_t at, size = 0
    out.size = 0
    cdef uint8_t* target = room(out, end - start)
    for at in range(start, end):
        if SIXES[data[at]] != NO_DIGIT:
            bits, held = bits << 6 | SIXES[data[at]], held + 6
            if held >= 8:
                held -= 8
                target[size] = <uint8_t>(bits >> held)
                size += 1
    out.size = size
    return 0


cdef inline size_t character_size(const uint8_t* data, size_t size) noexcept nogil:
    """Returns 0 for anything but a printable character in UTF-8."""
    if data[0] < 0xC2 or data[0] > 0xF4:
        return IS_TEXT[data[0]]
    cdef size_t count = 2 + (data[0] >= 0xE0) + (data[0] >= 0xF0), at
    for at in range(1, count):
        if at == size or data[at] & 0xC0 != 0x80:
            return 0
    return count


cdef Sense sense_of(const uint8_t* data, size_t size) noexcept nogil:
    cdef size_t at = 0, step, streak = 0
    while at < size and (step := character_size(data + at, size - at)):
        at += step
    if at == size or (size >= SHORTEST_OPENING and has_opening(data, size)):
        return FULL_SENSE
    if size < SHORTEST_INNER_TEXT:
        return NO_SENSE
    if find_magic(data, size, 0) < size or may_be_headless(data, size) or has_wide_text(data, size):
        return FULL_SENSE
    at = 0
    while at < size and streak < SHORTEST_INNER_TEXT:
        step = character_size(data + at, size - at)
        streak, at = (streak + 1) * (step > 0), at + step + (step == 0)
    return SOME_SENSE if streak >= SHORTEST_INNER_TEXT else NO_SENSE


cdef inline size_t shifts_for(const Run* run) noexcept nogil:
    """A prefix such as `token_` is made of digits too, so the content can begin at any of four places."""
    return 4 if run.end - run.start >= SHORTEST_SHIFTED_RUN else 1


cdef bint may_have_layers(const uint8_t* data, size_t size, Buffer scratch) except -1 nogil:
    cdef Run run = Run(0, 0)
    cdef size_t shift
    if has_opening(data, size) or has_marks(data, size):
        return True
    while size - run.end >= SHORTEST_RUN and find_run(data, size, &run):
        for shift in range(shifts_for(&run)):
            decode(data, run.start + shift, run.end, scratch)
            if sense_of(scratch.data, scratch.size) != NO_SENSE:
                return True
    return False


def is_plain(bytes data not None):
    return not may_have_layers(data, len(data), Buffer())


def base64_runs(bytes data not None):
    """Yields each run's start, end and content, and whether all of that content makes sense."""
    cdef Run run = Run(0, 0)
    cdef Buffer scratch = Buffer()
    cdef size_t shift
    cdef Sense sense
    while find_run(data, len(data), &run):
        padding = 2 if data.startswith(b"==", run.end) else data.startswith(b"=", run.end)
        for shift in range(shifts_for(&run)):
            decode(data, run.start + shift, run.end, scratch)
            if (sense := sense_of(scratch.data, scratch.size)) != NO_SENSE:
                yield run.start + shift, run.end + padding, scratch.to_bytes(), sense == FULL_SENSE


cdef inline int code_unit(const uint8_t* data, size_t size) noexcept nogil:
    """Returns the number in an escape of six bytes, or -1."""
    cdef int unit = 0, at
    if size < 6 or data[0] != b"\\" or data[1] != b"u":
        return -1
    for at in range(2, 6):
        if NIBBLES[data[at]] > 15:
            return -1
        unit = unit << 4 | NIBBLES[data[at]]
    return unit


cdef inline size_t put_utf8(uint8_t* out, int point) noexcept nogil:
    cdef int count = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000), at
    for at in range(count - 1, 0, -1):
        out[at] = 0x80 | point & 0x3F
        point >>= 6
    out[0] = <uint8_t>(point if count == 1 else 0xFF00 >> count | point)
    return count


def unescaped(bytes text not None):
    """Undoes JSON's escapes in any text. Other backslashes stay."""
    cdef const uint8_t* data = text
    cdef size_t size = len(text), at = 0, used = 0
    cdef Buffer scratch = Buffer()
    cdef uint8_t* out = room(scratch, size)
    cdef int point, low
    while at < size:
        if data[at] == b"\\" and at + 1 < size and UNESCAPED[data[at + 1]]:
            out[used] = UNESCAPED[data[at + 1]]
            used, at = used + 1, at + 2
        elif (point := code_unit(data + at, size - at)) >= 0:
            at += 6
            if 0xD800 <= point < 0xDC00 and 0xDC00 <= (low := code_unit(data + at, size - at)) < 0xE000:
                point, at = 0x10000 + ((point & 0x3FF) << 10 | low & 0x3FF), at + 6
            used += put_utf8(out + used, point)
        else:
            out[used] = data[at]
            used, at = used + 1, at + 1
    return out[:used]


def unquoted(bytes text not None):
    """Undoes the escapes of a URL. urllib would take 80 times the text's size in memory."""
    cdef const uint8_t* data = text
    cdef size_t size = len(text), at = 0, used = 0
    cdef Buffer scratch = Buffer()
    cdef uint8_t* out = room(scratch, size)
    while at < size:
        if data[at] == b"%" and at + 2 < size and (NIBBLES[data[at + 1]] | NIBBLES[data[at + 2]]) < 16:
            out[used] = NIBBLES[data[at + 1]] << 4 | NIBBLES[data[at + 2]]
            used, at = used + 1, at + 3
        else:
            out[used] = data[at]
            used, at = used + 1, at + 1
    return out[:used]
