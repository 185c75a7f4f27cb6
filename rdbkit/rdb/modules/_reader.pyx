"""Reads module values for a visitor. JSON comes in millions of keys, so it is read without calling Python."""

cimport cython
from cpython.unicode cimport PyUnicode_AsUTF8

from rdbkit.kernels._span cimport Item
from rdbkit.rdb.modules._cbor cimport put_cbor_as_json
from rdbkit.rdb.modules._json_text cimport Shape, has_controls, put_json, scan_json

from rdbkit.rdb.grammar.module_ids import split_module_id
from rdbkit.rdb.modules.faults import Unfamiliar
from rdbkit.rdb.modules.registry import json_pieces, read_parts


@cython.final
cdef class ModuleReader:
    """Describes the latest value. `elements` and `memory` are known only if it was not written out."""

    cdef bint read(self, uint64_t module_id, Cursor cursor, Sink out) except -1 nogil:
        """Checks a value, and writes it as JSON unless `out` is None. Returns False if it stays unread."""
        if self.is_helping and module_id == self.module_id and is_json(module_id):
            self.read_json(out)
            return True
        return self.read_any(module_id, cursor, out)

    cdef bint read_any(self, uint64_t module_id, Cursor cursor, Sink out) except -1 with gil:
        if self.fields is None or module_id != self.module_id:
            self.module_id = module_id
            self.module, self.version = split_module_id(module_id)
            self.name = PyUnicode_AsUTF8(self.module)
            self.fields, self.text = Fields(cursor, self.module, self.version, False), Buffer()
        self.fields.cursor = cursor
        if is_json(module_id):
            try:
                self.read_json(out)
            except Unfamiliar:
                return False
            return True
        self.fields.key_names.clear()
        if (parts := read_parts(self.fields)) is None:
            return False
        self.elements = self.memory = 0
        if out is not None:
            write_json(out, json_pieces(parts))
            return True
        for part in parts:
            elements, memory = part.size()
            self.elements += elements
            self.memory += min(memory, 1 << 48)
        return True

    cdef int read_json(self, Sink out) except -1 nogil:
        cdef Item text
        cdef Shape shape
        cdef uint64_t spared = 0
        self.fields.read_text(&text)
        if self.version == 4:
            self.text.shrink()
            spared = put_cbor_as_json(self.text, text.data, text.size)
            text.data, text.size = self.text.data, self.text.size
        if self.version == 4 and out is not None:  # The text is of our own making, and needs no measuring.
            shape = Shape(0, 0, 0, has_controls(text.data, text.size))
        else:
            scan_json(text.data, text.size, &shape)
        if out is not None:
            put_json(out, text.data, text.size, shape.needs_tidying)
        self.elements, self.memory = shape.values, shape.memory - min(spared, shape.memory)
        return self.fields.expect_end()


def write_json(Sink out not None, pieces):
    """No piece may end inside a string."""
    cdef bytes piece
    for piece in pieces:
        put_json(out, piece, len(piece), True)
