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


cdef extern from *:
    int __builtin_clzll(unsigned long long number)

cdef object Block = replies.Block, ReplyError = replies.ReplyError

cdef enum:
    TURN_NANOSECONDS = 2000000
    TURN_OUTPUT_BYTES = 1 << 20
    LARGE_READ_BYTES = 64 << 10  # After such a read, the event loop would read more at once.


cdef inline int64_t nanoseconds(int clock) noexcept:
    cdef timespec now
    clock_gettime(clock, &now)
    return now.tv_sec * 1000000000LL + now.tv_nsec


cdef inline int power_above(uint64_t duration_ns) noexcept:
    """Returns the least n for which the duration is less than 2**n microseconds, up to 31."""
    return min(63 - __builtin_clzll(duration_ns // 1000 << 1 | 1), 31)


cdef class Traffic:
    """A subclass supplies `note_slow` and `note_error`."""

    cdef public uint64_t bytes_in
    cdef public uint64_t bytes_out
    cdef public int64_t slow_microseconds  # A negative number turns the slow log off.
    # This says which replies wait for the AOF: 0 for none, 1 for writes, and 2 for reads too.
    cdef public int promises
    cdef public int64_t stopped_at_ms  # Unless this is 0, every command sees it as the time.
    cdef public int64_t late_at_ns  # A cluster node whose timer has not run by then has stood still.
    cdef readonly list answered  # These connections write their replies at the end of the loop's pass.

    def __cinit__(self):
        self.answered = []

    def write_answers(self, bint may_promise):
        cdef Turns connection
        answered, self.answered = self.answered, []
        for connection in answered:
            if may_promise or not connection.pump.output.promises.size:
                Turns.write_out(connection)
            else:
                connection.flush()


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
    cdef readonly bint is_executing
    cdef public list postponed  # These messages to the client follow the reply to its running command.

    def __init__(self, Dispatcher engine not None, Traffic traffic not None, int64_t max_arguments):
        self.engine, self.traffic = engine, traffic
        self.requests, self.output = RequestParser(max_arguments, 0), Output()

    cpdef feed(self, bytes data):
        self.traffic.bytes_in += len(data)
        self.requests.feed(data)

    def put_back(self, argv):
        self.unrun = argv

    @property
    def output_size(self):
        return self.output.size

    cdef bint write_to(self, transport) except -1:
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

    cdef bint run(self, Caller client) except -1:
        """Returns True if it stopped only to let others have a turn."""
        cdef int64_t start = nanoseconds(CLOCK_MONOTONIC)
        cdef size_t foreseen = 0
        if 0 < self.traffic.late_at_ns < start:
            client.server.cluster.catch_up()
        self.clock, self.epoch = start, nanoseconds(CLOCK_REALTIME) - start
        while not self.is_stopped:
            foreseen = look_ahead((<Store>client.db).keys, unread_by(self.requests), foreseen)
            argv, self.unrun = self.unrun or self.requests.next(), None
            if argv is None:
                break
            if self.is_special:
                client.connection.run_specially(argv)
            else:
                self.answer(client, argv, self.execute(client, argv))
            if self.postponed is not None:
                client.connection.send_postponed()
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
        self.is_executing = True
        reply = Dispatcher.execute(self.engine, client, argv)
        self.is_executing = False
        self.clock = nanoseconds(CLOCK_MONOTONIC)
        cdef Command command = client.last_command
        self.is_promise = False
        if command is not None:
            if promises and command.sees_data:
                self.is_promise = promises > 1 or (self.engine.commits != commits and not command.only_reads)
            command.nanoseconds += self.clock - start
            if client.queue is None:
                command.durations[power_above(self.clock - start)] += 1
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


cdef class Turns:
    """Takes a connection's usual turn. A subclass supplies `flush`, `_drop`, `_fail` and `_end_turn`."""

    cdef readonly Pump pump
    cdef public Caller _client
    cdef public object _transport, replica
    cdef public set _unflushed
    cdef public bint is_closing, _has_sent_all
    cdef public uint64_t query_limit

    def __init__(self, Pump pump not None):
        self.pump = pump

    def data_received(self, bytes data not None):
        self.pump.feed(data)
        Turns._take_turn(self, len(data) >= LARGE_READ_BYTES)
        cdef uint64_t held = left_in_parser(self.pump.requests)
        if self._client.queue is not None:
            held += <uint64_t>self._client.queued_bytes
        if held > self.query_limit and not self.is_closing:
            self._drop("query")

    cpdef _take_turn(self, bint must_rest=False):
        cdef Pump pump = self.pump
        try:
            must_rest |= pump.run(self._client)
        except Exception as error:
            self._fail(error)
        cdef bint is_unusual = must_rest or self._has_sent_all or self.replica is not None
        # The first connection of a pass has the replies of all written at its end.
        if is_unusual or self._unflushed or pump.engine.ready or not pump.traffic.answered:
            self._end_turn(must_rest)
        else:
            pump.traffic.answered.append(self)

    cpdef write_out(self):
        """Sends the replies now, even those that would wait for the AOF."""
        if not self.pump.write_to(self._transport):
            self._drop("output")
        if self.is_closing:
            self._transport.close()


cdef inline size_t left_in_parser(RequestParser parser) noexcept:
    return parser.buffer.size - parser.used + parser.argv_bytes
