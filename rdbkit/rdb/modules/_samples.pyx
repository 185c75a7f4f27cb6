"""Unpacks a chunk of a time series into rows of a 64-bit time and a double, both little-endian.

A compressed chunk is a run of bits, lowest first. Each sample has a change to the step between times, and
the bits in which its value differs from the one before.
"""

from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, put_little
from rdbkit.kernels._span cimport little64

from rdbkit.rdb.modules.faults import BadContents

cdef enum:
    ROW_BYTES = 16

cdef int[7] STEP_WIDTHS = [0, 5, 8, 11, 15, 32, 64]


cdef struct Bits:
    const uint8_t* data
    uint64_t at
    uint64_t end


cdef inline uint64_t take_bits(Bits* bits, int count) except? 0:
    cdef uint64_t number = 0
    cdef int done = 0
    if <uint64_t>count > bits.end - bits.at:
        raise BadContents("a chunk of the time series ends before its samples do")
    while done < count:
        number |= <uint64_t>(bits.data[(bits.at + done) >> 3] >> ((bits.at + done) & 7)) << done
        done += 8 - ((bits.at + done) & 7)
    bits.at += count
    return number if count == 64 else number & ((<uint64_t>1 << count) - 1)


def unpack_samples(
    bytes data not None, uint64_t count, uint64_t bits_used, uint64_t time, uint64_t value, uint64_t last_time
):
    """`time` and the bits in `value` are those of the first sample."""
    cdef Buffer rows = Buffer()
    cdef Bits bits = Bits(data, 0, bits_used)
    cdef uint64_t number, step = 0, sign
    cdef int ones, width = 0, shift = 0
    if bits_used > 8 * <uint64_t>len(data):
        raise BadContents("a chunk of the time series uses more bits than it has")
    for number in range(count):
        if number:
            ones = 0
            while ones < 6 and take_bits(&bits, 1):
                ones += 1
            if ones:
                sign = <uint64_t>1 << (STEP_WIDTHS[ones] - 1)
                step += (take_bits(&bits, STEP_WIDTHS[ones]) ^ sign) - sign
            if time + step < time:
                raise BadContents("the samples of the time series are out of order")
            time += step
            if take_bits(&bits, 1):
                if take_bits(&bits, 1):
                    shift = 64 - <int>take_bits(&bits, 5)
                    width = take_bits(&bits, 6) + 1
                    shift -= width
                if shift < 0 or not width:
                    raise BadContents("a chunk of the time series has a malformed value")
                value ^= take_bits(&bits, width) << shift
        put_little(rows, time, 8)
        put_little(rows, value, 8)
    if count and (bits.at != bits_used or time != last_time):
        raise BadContents("a chunk of the time series does not end where it claims to")
    return rows.to_bytes()


def ordered_samples(bytes data not None, uint64_t count):
    """Returns the rows that an uncompressed chunk starts with."""
    cdef const uint8_t* rows = data
    cdef uint64_t number
    if count > <uint64_t>len(data) // ROW_BYTES:
        raise BadContents("a chunk of the time series ends before its samples do")
    for number in range(1, count):
        if little64(rows + ROW_BYTES * number) < little64(rows + ROW_BYTES * (number - 1)):
            raise BadContents("the samples of the time series are out of order")
    return data[:ROW_BYTES * count]
