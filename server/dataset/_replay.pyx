"""Runs a scanner's commands, one after another."""

from libc.stdint cimport int64_t

from rdbkit.aof._scan cimport Scanner, has_right_arity
from server.core._dispatch cimport Caller, Command, Dispatcher
from server.core.keyspace._lookahead cimport look_ahead
from server.core.keyspace._store cimport Store

from server.core import replies

cdef object ReplyError = replies.ReplyError


def run_commands(Scanner scanner not None, Dispatcher engine not None, Caller session not None, replay):
    """`replay.handling` says once for each verb what runs it: a Command, or a function of the scanner."""
    cdef list argv
    cdef bint follows_clock = replay.has_relative_deadlines
    cdef size_t foreseen = 0
    cdef int64_t db = -1
    while scanner.advance():
        if scanner.is_labelled and <int64_t>scanner.db != db:
            db = scanner.db
            replay.select(db)
        foreseen = look_ahead((<Store>session.db).keys, scanner.cursor.window, foreseen)
        handling = scanner.verb.memo
        if handling is None or not has_right_arity(scanner):
            handling = scanner.verb.memo = replay.handling(scanner)
        if type(handling) is not Command:
            handling(scanner)
            continue
        argv = scanner.argv()
        if follows_clock and scanner.time_is_exact:
            engine.shared.now_ms = scanner.time_ms
        reply = Dispatcher.call(engine, session, <Command>handling, argv)
        if type(reply) is ReplyError:
            replay.failed(scanner, handling, reply)
