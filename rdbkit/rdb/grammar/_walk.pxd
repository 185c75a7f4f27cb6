cimport cython
from libc.stdint cimport uint8_t, uint64_t

from rdbkit.kernels._buffer cimport Buffer, Spool
from rdbkit.kernels._filter cimport KeyFilter
from rdbkit.rdb.grammar._cursor cimport Cursor
from rdbkit.rdb.grammar._rewrite cimport Rewriter
from rdbkit.rdb.grammar._values cimport ValueWalker
from rdbkit.rdb.grammar._visitor cimport EncodingFields, Head, Visitor


cpdef enum Opcode:
    UNKNOWN
    KEY
    END
    SELECT_DB
    RESIZE_DB
    DEADLINE_SECONDS
    DEADLINE_MS
    IDLE
    FREQUENCY
    KEY_METADATA
    AUX
    MODULE_AUX
    FUNCTION
    DRAFT_FUNCTION
    SLOT_INFO
    SLOT_IMPORT
    ENTERPRISE_HINT
    NO_EVICT
    TEMPLATE
    KEY_FLAGS
    SEARCH_IDS


@cython.final
cdef class Walker:
    cdef Cursor cursor
    cdef object dialect
    cdef object facts
    cdef Visitor visitor
    cdef Visitor skipper  # This walks the keys that the filter leaves out.
    cdef KeyFilter selection
    cdef uint8_t opcodes[256]
    cdef bint noted[256]
    cdef int noted_traits
    cdef const EncodingFields* encodings[256]
    cdef Head head
    cdef bint head_started
    cdef bint in_value
    cdef bint is_selected
    cdef bint may_be_keydb  # KeyDB writes the TTLs of a key's members after the key.
    cdef bint has_memcached_flags
    cdef Rewriter own_rewriter
    # If this is a dict, a hash whose template is lost is stepped over, and noted here by its offset.
    cdef public dict orphans
    cdef public bint learns_templates
    cdef ValueWalker values
    cdef Buffer key_scratch
    cdef Buffer scratch
    cdef Spool spool
    cdef uint64_t module_id  # This is of the latest module value.
    cdef uint64_t module_keys, module_bytes  # The facts do not have these yet.

    cdef Rewriter rewriter(self)
    cdef inline int clear_head(self) except -1 nogil
    cdef inline int walk_record(self) except -1 nogil
    cdef int walk_up_to(self, uint64_t offset) except -1 nogil
    cdef uint64_t skim_short_keys(self, size_t margin) noexcept nogil
    cdef bint skim_key(self) except -1 nogil
    cdef inline bint walk_prefix(self, uint8_t code) except -1 nogil
    cdef int walk_rare_prefix(self, uint8_t code) except -1 nogil
    cdef inline int walk_key(self, Head head, uint8_t code) except -1 nogil
    cdef int walk_value(self, Head head, Visitor visitor, uint8_t code) except -1 nogil
    cdef int walk_captured(self, Visitor visitor) except -1 nogil
    cdef bint walk_rewritten(self, Visitor visitor) except -1 nogil
    cdef int walk_member_deadlines(self, Visitor visitor) except -1 nogil
    cdef int refuse_zeros(self, uint8_t code) except -1 nogil
    cdef int note_key(self, uint8_t code) except -1 nogil
    cdef int note_module_key(self) except -1 nogil
    cdef int note_module_use(self) except -1 nogil
    cdef int walk_rare_record(self, uint8_t code, Opcode opcode) except -1 nogil
    cdef int walk_key_flags(self) except -1
    cdef int walk_template(self) except -1
    cdef int walk_search_ids(self) except -1
    cdef int report_extra(self, record) except -1
    cdef bytes read_module_fields(self)
    cdef int walk_module_aux(self) except -1
    cdef int walk_draft_function(self) except -1
    cdef int walk_metadata(self) except -1
