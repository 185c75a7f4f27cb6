"""Runs the steps that every command takes, and leaves unusual cases to engine.py."""

cimport cython
from cpython.ref cimport PyObject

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
        self.subcommands = {}


cdef class Caller:
    """Holds the fields of a session that the dispatcher needs."""


cdef class Dispatcher:
    def __init__(self, Shared shared not None, dict by_spelling not None):
        self.shared, self.by_spelling = shared, by_spelling
        self.ready, self.effects = {}, []

    cpdef object execute(self, Caller session, object argv):
        """A ReplyError is returned, not raised. The caller must handle a Block."""
        cdef Command command = <Command>self.by_spelling.get(argv[0])
        if (
            command is not None
            and accepts(command, len(argv))
            and not session.is_restricted
            and session.queue is None
            and (self.write_refusal is None or not command.writes)
            and not 0 < self.memory_limit < self.shared.weight
        ):
            session.last_command = command
            reply = self.call(session, command, argv)
        else:
            reply = self.execute_with_checks(session, argv)
        if self.effects:
            self.commit()
        return reply

    cpdef object call(self, Caller session, Command command, object argv):
        """Runs a command that has passed the checks. Its effects wait for `commit`."""
        cdef uint64_t changes = self.shared.changes
        db = session.db
        self.is_logged = False
        try:
            if self.events is None:
                reply = run_handler(command, session, argv)
            else:
                reply = self.run_with_events(command, session, argv)
        except Exception as error:
            reply = self.failure(command, error)
        command.calls += 1
        if self.journal is not None and self.shared.changes != changes and not self.is_logged:
            self.record(db, argv)
        return reply

    cpdef int record(self, object db, object argv) except -1:
        if self.journal is not None:
            self.effects.append((db.number, argv))

    cpdef int commit(self) except -1:
        cdef list effects = self.effects
        if effects:
            self.effects = []
            self.commits += 1
            if self.journal is not None:
                self.journal(effects)


cdef inline object run_handler(Command command, Caller session, object argv):
    cdef PyObject* arguments[FEW_ARGUMENTS]
    cdef Py_ssize_t count = len(argv) - command.words, index
    if type(argv) is not list or count >= FEW_ARGUMENTS:
        return command.handler(session, *argv[command.words:])
    arguments[0] = <PyObject*>session
    for index in range(count):
        argument = (<list>argv)[command.words + index]
        arguments[1 + index] = <PyObject*>argument  # The list keeps the argument alive.
    return PyObject_Vectorcall(command.handler, arguments, 1 + count, NULL)
