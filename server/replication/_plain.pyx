"""Runs the ordinary commands of a primary's stream, and leaves the rest to applier.py."""

from rdbkit.kernels._span cimport Span, left_in
from rdbkit.protocol._requests cimport RequestParser, unread_by
from server.core._dispatch cimport Caller, Command, Dispatcher, accepts
from server.core.keyspace._lookahead cimport look_ahead
from server.core.keyspace._store cimport Store

from server.core import replies

cdef object ReplyError = replies.ReplyError


def run_plain(
    RequestParser requests not None,
    dict steps not None,
    Dispatcher engine not None,
    Caller session not None,
    applier,
):
    """Returns the first command that it has not run, or None."""
    cdef size_t foreseen = 0
    cdef Span unread
    while (argv := requests.next()) is not None:
        step = steps.get(argv[0])
        if type(step) is not Command or not accepts(<Command>step, len(argv)):
            return argv
        unread = unread_by(requests)
        foreseen = look_ahead((<Store>session.db).keys, unread, foreseen)
        try:
            reply = Dispatcher.call(engine, session, <Command>step, argv)
        finally:
            Dispatcher.commit(engine)
        if type(reply) is ReplyError:
            applier.failed(argv, reply)
        applier.unapplied_bytes = left_in(&unread)
