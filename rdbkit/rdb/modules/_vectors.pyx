"""Checks the graph of a vector set, and turns its stored vectors back into numbers."""

cimport cython
from libc.stdint cimport int8_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy

from rdbkit.kernels._allocation cimport allocation
from rdbkit.kernels._fingerprints cimport FingerprintSet, fingerprint, mix
from rdbkit.kernels._span cimport Span, little32, take
from rdbkit.rdb.modules._fields cimport Fields

from rdbkit.rdb.modules.faults import BadContents, Unfamiliar

cdef enum:
    NODE_BYTES = 312
    LAYER_BYTES = 24
    NEWEST_FORMAT = 1


@cython.final
cdef class Graph:
    """A server refuses a link that has no reverse. Each link and its reverse cancel out in `balance`."""

    cdef FingerprintSet ids
    cdef uint64_t balance
    cdef bint has_nodes

    def __init__(self):
        self.ids = FingerprintSet()

    def read_node(self, Fields fields not None):
        """Returns the word with the vector's two scales, and the memory of the node and its links."""
        cdef uint64_t claimed = fields.unsigned(), id = fields.unsigned(), shape = fields.unsigned()
        cdef uint64_t layers = (shape & 255) + 1, format = shape >> 24 & 255, count = 3
        cdef uint64_t layer, links, capacity, other, _
        cdef uint64_t memory = allocation(NODE_BYTES + LAYER_BYTES * layers)
        if format > NEWEST_FORMAT:
            if not self.has_nodes:
                raise Unfamiliar
            raise BadContents("a node of the vector set has an unknown format")
        self.has_nodes = True
        if not self.ids.insert(fingerprint(<uint8_t*>&id, sizeof(id), 0)):
            raise BadContents(f"the vector set has the node {id} twice")
        for layer in range(layers):
            links, capacity = fields.unsigned(), fields.unsigned()
            if links > capacity or capacity > 1 << 32:
                raise BadContents("a node of the vector set has more links than room for them")
            for _ in range(links):
                other = fields.unsigned()
                if other == id:
                    raise BadContents("a node of the vector set links to itself")
                self.balance += mix(mix(id, layer), other) - mix(mix(other, layer), id)
            if format:
                fields.unsigned()
            count += 2 + links + format
            memory += allocation(8 * capacity)
        if count != claimed:
            raise BadContents(f"a node of the vector set has {count:,} numbers, but claims {claimed:,}")
        return fields.unsigned(), memory

    def finish(self):
        if self.balance:
            raise BadContents("the vector set has a link without its reverse")


cdef inline float float_of(uint32_t bits) noexcept:
    cdef float number
    memcpy(&number, &bits, 4)
    return number


def components(bytes data not None, str quantisation, size_t dimension, uint64_t scales):
    """Returns what VEMB gives. The server computes in single precision, in this order."""
    cdef Span span = Span(data, <const uint8_t*>data + len(data))
    cdef float norm = float_of(<uint32_t>scales), spread = float_of(scales >> 32), levels = 127
    cdef const uint8_t* bits
    cdef size_t at, _
    if quantisation == "f32":
        return [float_of(little32(take(&span, 4))) * norm for _ in range(dimension)]
    if quantisation == "int8":
        return [<float>(<int8_t>take(&span, 1)[0]) * spread / levels * norm for _ in range(dimension)]
    bits = take(&span, (dimension + 7) // 8)
    return [1.0 if bits[at >> 3] >> (at & 7) & 1 else -1.0 for at in range(dimension)]
