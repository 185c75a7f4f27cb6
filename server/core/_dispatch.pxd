from libc.stdint cimport uint64_t

from server.core.keyspace._store cimport Shared


cdef class Command:
    cdef readonly object signature
    cdef readonly object handler
    cdef readonly str name
    cdef readonly int arity
    cdef readonly int words
    cdef readonly bint writes
    cdef readonly bint needs_memory
    cdef readonly bint sees_data
    cdef readonly bint only_reads
    cdef readonly bint suits_scripts
    cdef readonly dict subcommands
    cdef int first_key, last_key, key_step  # The first is 0 unless these alone decide a cluster's routing.
    cdef public uint64_t calls
    cdef public uint64_t nanoseconds
    cdef public uint64_t[32] durations  # Item n counts the calls that took up to 2**n microseconds.
    cdef public uint64_t rejected
    cdef public uint64_t failed


cdef class Caller:
    cdef public object db
    cdef public bint resp3
    cdef public bint is_restricted
    # If a cluster's routing is the only restriction, this has a bit for each slot that needs no other check.
    cdef public bytearray served_slots
    cdef public list queue
    cdef public Command last_command


cdef class Dispatcher:
    cdef readonly Shared shared
    cdef dict by_spelling
    cdef bytes latest_name
    cdef Command latest_command
    cdef readonly dict ready
    cdef public object journal
    cdef public object observers
    cdef public bytes write_refusal
    cdef public list effects
    cdef public bint is_logged
    cdef public long long memory_limit
    cdef readonly uint64_t commits

    cpdef object execute(self, Caller session, object argv)
    cdef Command command_named(self, bytes name)
    cpdef object call(self, Caller session, Command command, object argv)
    cpdef int record(self, object db, object argv) except -1
    cpdef int commit(self) except -1


cdef inline bint accepts(Command command, Py_ssize_t words) noexcept:
    return words == command.arity or words >= -command.arity > 0
