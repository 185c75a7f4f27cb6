"""Runs the steps that every command takes, and leaves unusual cases to engine.py."""

cimport cython
from cpython.ref cimport PyObject

from rdbkit.protocol._slots cimport slot_at
from server.core.algorithms._blocks cimport Text, is_same, text_of
from server.core.keyspace._store cimport Store

from rdbkit.protocol.reach import SCRIPTS


cdef extern from "Python.h":
    object PyObject_Vectorcall(object callable, PyObject** arguments, size_t count, PyObject* names)

cdef enum:
    FEW_ARGUMENTS = 16

cdef tuple RUNNING_OTHERS = ("exec", *SCRIPTS)


@cython.final
cdef class Command:
    def __init__(self, signature, handler):
        self.signature, self.handler = signature, handler
        self.name, self.arity = signature.name, signature.arity
        self.words = 1 + signature.name.count("|")
        self.writes, self.needs_memory = "write" in signature.flags, "denyoom" in signature.flags
        self.only_reads = "readonly" in signature.flags
        self.sees_data = self.writes or self.only_reads or signature.name in RUNNING_OTHERS
        self.suits_scripts = "noscript" not in signature.flags
        self.subcommands = {}
        if signature.key_rule is None and signature.name not in ("move", "copy"):  # These name a database.
            self.first_key, self.last_key, self.key_step = signature.key_range


cdef class Caller:
    """Holds the fields of a session that the dispatcher needs."""


cdef class Dispatcher:
    """Kernels call its methods through the class, which saves a search for an override. There are none."""

    def __init__(self, Shared shared not None, dict by_spelling not None):
        self.shared, self.by_spelling = shared, by_spelling
        self.ready, self.effects, self.latest_name = {}, [], b""

    cpdef object execute(self, Caller session, object argv):
        """A ReplyError is returned, not raised. The caller must handle a Block."""
        cdef Command command = self.command_named(<bytes?>argv[0])
        if (
            command is not None
            and accepts(command, length_of(argv))
            and (not session.is_restricted or is_served(session, command, argv))
            and session.queue is None
            and (self.write_refusal is None or not command.writes)
            and not 0 < self.memory_limit < self.shared.weight
        ):
            session.last_command = command
            reply = Dispatcher.call(self, session, command, argv)
        else:
            reply = self.execute_with_checks(session, argv)
        if self.effects:
            Dispatcher.commit(self)
        return reply

    cdef Command command_named(self, bytes name):
        """Returns None for an unusual spelling. Comparing with the latest name is faster than hashing."""
        if not is_same(text_of(name), text_of(self.latest_name)):
            if (command := self.by_spelling.get(name)) is None:
                return None
            self.latest_name, self.latest_command = name, command
        return self.latest_command

    cpdef object call(self, Caller session, Command command, object argv):
        """Runs a command that has passed the checks. Its effects wait for `commit`."""
        cdef uint64_t changes = self.shared.changes
        db = session.db
        self.is_logged = False
        try:
            if self.observers is None:
                reply = run_handler(command, session, argv)
            else:
                reply = self.run_observed(command, session, argv)
            if self.journal is not None and self.shared.changes != changes and not self.is_logged:
                Dispatcher.record(self, db, argv)
        except Exception as error:
            reply = self.failure(session, command, argv, error)
            if self.shared.changes != changes and not self.is_logged:
                Dispatcher.record(self, db, argv)
        command.calls += 1
        return reply

    cpdef int record(self, object db, object argv) except -1:
        if self.journal is not None:
            self.effects.append(((<Store?>db).number, argv))

    cpdef int commit(self) except -1:
        cdef list effects = self.effects
        if effects:
            self.effects = []
            self.commits += 1
            if self.journal is not None:
                try:
                    self.journal(effects)
                except MemoryError:
                    if self.on_lost_effects is None:
                        raise
                    self.on_lost_effects()


cdef inline Py_ssize_t length_of(object argv) except -1:
    return len(<list>argv) if type(argv) is list else len(argv)


cdef bint is_served(Caller session, Command command, object argv) except -1:
    """Says whether the command's keys are all in one of the session's `served_slots`."""
    cdef Py_ssize_t at = command.first_key, last = command.last_key, slot = -1, found
    cdef Text key
    if session.served_slots is None or not at:
        return False
    if last < 0:
        last += length_of(argv)
    while at <= last:
        key = text_of(<bytes?>argv[at])
        found = slot_at(key.data, key.size)
        if found != slot >= 0:
            return False
        at, slot = at + command.key_step, found
    return slot >= 0 and session.served_slots[slot >> 3] >> (slot & 7) & 1


cdef inline object run_handler(Command command, Caller session, object argv):
    cdef PyObject* arguments[FEW_ARGUMENTS]
    cdef Py_ssize_t count = length_of(argv) - command.words, index
    if type(argv) is not list or count >= FEW_ARGUMENTS:
        return command.handler(session, *argv[command.words:])
    arguments[0] = <PyObject*>session
    for index in range(count):
        argument = (<list>argv)[command.words + index]
        arguments[1 + index] = <PyObject*>argument  # The list keeps the argument alive.
    return PyObject_Vectorcall(command.handler, arguments, 1 + count, NULL)
