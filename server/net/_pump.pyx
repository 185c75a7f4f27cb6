"""Runs one connection's turn: it parses each command, runs it, and encodes the reply."""

cimport cython
from libc.stdint cimport int64_t, uint64_t
from posix.time cimport CLOCK_MONOTONIC, CLOCK_REALTIME, clock_gettime, timespec

from rdbkit.protocol._requests cimport RequestParser, unread_by
from server.core._dispatch cimport Caller, Command, Dispatcher
from server.core.keyspace._lookahead cimport look_ahead
from server.core.keyspace._store cimport Store
from server.net._replies cimport Output, put_reply

from server.core import replies

cdef object Block = replies.Block, ReplyError = replies.ReplyError

cdef enum:
    TURN_NANOSECONDS = 2000000
    TURN_OUTPUT_BYTES = 1 << 20


cdef inline int64_t nanoseconds(int clock) noexcept:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1000000000LL + now.tv_nsec


cdef class Traffic:
    """A subclass supplies `note_slow` and `note_error`."""

    cdef public uint64_t bytes_in
    cdef public uint64_t bytes_out
    cdef public int64_t slow_microseconds  # A negative number turns the slow log off.
    # This says which replies wait for the AOF: 0 for none, 1 for writes, and 2 for reads too.
    cdef public int promises
    cdef public int64_t stopped_at_ms  # Unless this is 0, every command sees it as the time.


@cython.final
cdef class Pump:
    cdef Dispatcher engine
    cdef Traffic traffic
    cdef object unrun
    cdef bint is_promise  # The latest reply must wait for the AOF.
    # This monotonic clock is read once per command, as its end and as the next one's start.
    cdef int64_t clock
    cdef int64_t epoch  # Adding this to `clock` gives Unix time.
    cdef readonly RequestParser requests
    cdef readonly Output output
    cdef readonly int64_t last_active_ms
    cdef public bint is_stopped
    cdef public bint is_special

    def __init__(self, Dispatcher engine not None, Traffic traffic not None, int64_t max_arguments):
        self.engine, self.traffic = engine, traffic
        self.requests, self.output = RequestParser(max_arguments, 0), Output()

    def feed(self, bytes data not None):
        self.traffic.bytes_in += len(data)
        self.requests.feed(data)

    def put_back(self, argv):
        self.unrun = argv

    @property
    def output_size(self):
        return self.output.size

    def write_to(self, transport):
        """Returns whether the transport's remaining buffer is within the limit."""
        if not self.output.size:
            return True
        self.traffic.bytes_out += self.output.size
        data = self.output.to_bytes()
        self.output.shrink()
        self.output.promises.shrink()
        if transport.is_closing():
            return True
        transport.write(data)
        return transport.get_write_buffer_size() <= self.output.limit

    def run(self, Caller client not None):
        """Returns True if it stopped only to let others have a turn."""
        cdef int64_t start = nanoseconds(CLOCK_MONOTONIC)
        cdef size_t foreseen = 0
        self.clock, self.epoch = start, nanoseconds(CLOCK_REALTIME) - start
        while not self.is_stopped:
            argv, self.unrun = self.unrun or self.requests.next(), None
            if argv is None:
                break
            foreseen = look_ahead((<Store>client.db).keys, unread_by(self.requests), foreseen)
            if self.is_special:
                client.connection.run_specially(argv)
            else:
                self.answer(client, argv, self.execute(client, argv))
            if self.engine.ready:
                client.server.blocked.serve()
            if self.clock - start > TURN_NANOSECONDS or self.output.size > TURN_OUTPUT_BYTES:
                return True
        return False

    cpdef object execute(self, Caller client, object argv):
        cdef int64_t start = self.clock
        self.last_active_ms = (start + self.epoch) // 1000000
        self.engine.shared.now_ms = self.traffic.stopped_at_ms or self.last_active_ms
        cdef uint64_t commits = self.engine.commits
        cdef int promises = self.traffic.promises
        reply = self.engine.execute(client, argv)
        self.clock = nanoseconds(CLOCK_MONOTONIC)
        cdef Command command = client.last_command
        self.is_promise = False
        if command is not None:
            if promises and command.sees_data:
                self.is_promise = promises > 1 or (self.engine.commits != commits and not command.only_reads)
            command.nanoseconds += self.clock - start
            if 0 <= self.traffic.slow_microseconds <= (self.clock - start) // 1000 and client.queue is None:
                self.traffic.note_slow(client, command, argv, (self.clock - start) // 1000)
        return reply

    cpdef int answer(self, Caller client, object argv, object reply) except -1:
        if type(reply) is Block:
            client.connection.block(argv, reply)
            return 0
        if type(reply) is ReplyError:
            self.traffic.note_error(reply)
            if argv[0][:6].lower() in (b"post", b"host:"):  # A web page is making a browser send us HTTP.
                client.connection.abort()
        cdef size_t start = self.output.size
        put_reply(self.output, reply, client.resp3)
        return self.output.promise(start, True) if self.is_promise else 0
