"""Moves a checked value between ziplists and listpacks, entry by entry, with no object for each."""

cimport cython
from libc.stdint cimport uint64_t

from rdbkit.kernels._buffer cimport Buffer, put_byte
from rdbkit.kernels._span cimport Item, spell
from rdbkit.rdb.grammar._containers cimport Entries, has_entry, open_entries, read_entry
from rdbkit.rdb.grammar._cursor cimport CONTENT, Cursor, read_length, read_string
from rdbkit.rdb.grammar._pack cimport (
    end_listpack,
    end_ziplist,
    put_entry,
    put_length,
    put_string,
    put_ziplist_entry,
    start_listpack,
    start_ziplist,
)
from rdbkit.rdb.grammar._visitor cimport KIND_HASH, KIND_LIST, LISTPACK, ZIPLIST, Container, Encoding, Layout
from rdbkit.rdb.read._packed cimport Packed

from rdbkit.rdb import dialects
from rdbkit.rdb.write.encode import COMPACT_FIELDS, COMPACT_ITEM_BYTES, COMPACT_MEMBERS, LIST_NODE_BYTES

cdef enum:
    PACKED_NODE = 2

cdef dict COUNTERPARTS = {
    dialects.HASH_ZIPLIST: dialects.HASH_LISTPACK,
    dialects.ZSET_ZIPLIST: dialects.ZSET_LISTPACK,
    dialects.LIST_OF_ZIPLISTS: dialects.LIST_OF_LISTPACKS,
    dialects.SET_TABLE: dialects.SET_LISTPACK,
}


@cython.final
cdef class Repacker:
    cdef dict wanted
    cdef Buffer body, blob, scratch

    def __init__(self, target):
        self.wanted = {}
        for older, newer in COUNTERPARTS.items():
            if not target.knows(newer):
                self.wanted[newer] = older
            elif older is not dialects.SET_TABLE:
                self.wanted[older] = newer
        self.body, self.blob, self.scratch = Buffer(), Buffer(), Buffer()

    def repacked(self, Packed packed not None):
        """Returns None if repacking is not enough: the target would use another encoding, or it is huge."""
        cdef Encoding given = packed.encoding, wanted = self.wanted.get(given)
        if wanted is None or type(packed.body) is not bytes or not packed.elements:
            return None
        cdef Cursor cursor = Cursor.over_bytes(packed.body)
        self.body.shrink()
        if given.kind == KIND_LIST:
            fits = self.put_nodes(cursor, given, wanted)
        elif packed.elements > (COMPACT_FIELDS if given.kind == KIND_HASH else COMPACT_MEMBERS):
            fits = False
        else:
            if wanted.layout == Layout.STRINGS:
                put_length(self.body, packed.elements)
            fits = self.put_container(cursor, given.container, wanted.container, COMPACT_ITEM_BYTES)
        return Packed(wanted, self.body.to_bytes()) if fits else None

    cdef bint put_nodes(self, Cursor cursor, Encoding given, Encoding wanted) except -1:
        cdef uint64_t nodes = read_length(cursor)
        put_length(self.body, nodes)
        for _ in range(nodes):
            if wanted.layout == Layout.TAGGED_NODES:
                put_byte(self.body, PACKED_NODE)
            elif read_length(cursor) != PACKED_NODE:
                return False
            if not self.put_container(cursor, given.container, wanted.container, LIST_NODE_BYTES):
                return False
        return True

    cdef bint put_container(self, Cursor cursor, Container given, Container wanted, size_t longest) except -1:
        """If `wanted` is NO_CONTAINER, the entries are written as plain strings."""
        cdef Item blob, entry
        cdef Entries entries
        cdef size_t last = 0
        read_string(cursor, &blob, self.scratch, CONTENT)
        open_entries(&entries, given, &blob, True)
        start_ziplist(self.blob, &last) if wanted == ZIPLIST else start_listpack(self.blob)
        while has_entry(&entries):
            read_entry(&entries, &entry)
            if spell(&entry).size > longest:
                return False
            if wanted == ZIPLIST:
                put_ziplist_entry(self.blob, entry.data, entry.size, &last)
            elif wanted == LISTPACK:
                put_entry(self.blob, entry.data, entry.size)
            else:
                put_string(self.body, entry.data, entry.size)
        if wanted == ZIPLIST:
            end_ziplist(self.blob, entries.count, last)
        elif wanted == LISTPACK:
            end_listpack(self.blob, entries.count)
        if wanted in (ZIPLIST, LISTPACK):
            put_string(self.body, self.blob.data, self.blob.size)
        return entries.count > 0
