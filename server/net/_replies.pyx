"""Encodes the values of server/core/replies.py in RESP2 or RESP3."""

from libc.stdint cimport SIZE_MAX, int64_t

from rdbkit.kernels._buffer cimport put, put_byte, put_literal, put_signed

from rdbkit.kernels._doubles import score_text
from server.core import replies

cdef object Status = replies.Status, ReplyError = replies.ReplyError, NULL_ARRAY = replies.NULL_ARRAY
cdef object Members = replies.Members, Pairs = replies.Pairs, Push = replies.Push, Several = replies.Several
cdef object Attributes = replies.Attributes
cdef object Verbatim = replies.Verbatim, DoubleText = replies.DoubleText, BigNumber = replies.BigNumber


class TooMuchOutput(Exception):
    """This is raised in the middle of a reply, so the connection cannot continue."""


cdef struct Promise:
    size_t start
    size_t end
    bint is_reply


cdef class Output(Buffer):
    """A promise is a part of the output that reports a write. It may be sent once the AOF has the write."""

    def __init__(self):
        self.limit, self.promises = SIZE_MAX, Buffer()

    @property
    def has_promises(self):
        return self.promises.size > 0

    def add(self, reply, bint resp3, bint is_promise=False):
        cdef size_t start = self.size
        put_reply(self, reply, resp3)
        if is_promise:
            self.promise(start, type(reply) is not Push)

    cdef int promise(self, size_t start, bint is_reply) except -1:
        cdef Promise made = Promise(start, self.size, is_reply)
        return put(self.promises, &made, sizeof(made))

    def break_promises(self, bytes error not None):
        """Replaces each promised reply with the error, and drops each promised push message."""
        cdef Promise* promises = <Promise*>self.promises.data
        cdef size_t number, done = 0
        cdef bytes old = self.to_bytes()
        self.size = 0
        for number in range(self.promises.size // sizeof(Promise)):
            put(self, <char*>old + done, promises[number].start - done)
            if promises[number].is_reply:
                put(self, <char*>error, len(error))
            done = promises[number].end
        put(self, <char*>old + done, len(old) - done)
        self.promises.shrink()


cdef inline int put_header(Output out, char mark, int64_t number) except -1:
    put_byte(out, mark)
    put_signed(out, number)
    return put(out, b"\r\n", 2)


cdef inline int put_text(Output out, object text) except -1:
    if out.size + len(<bytes>text) > out.limit:
        raise TooMuchOutput()
    put(out, <char*><bytes>text, len(<bytes>text))
    return put(out, b"\r\n", 2)


cdef inline int put_bulk(Output out, object data) except -1:
    put_header(out, b"$", len(<bytes>data))
    return put_text(out, data)


cdef int put_line(Output out, char mark, object text) except -1:
    """Replaces line breaks, which could come from a client's bytes and would pass for another reply."""
    cdef size_t at, start = out.size + 1
    put_byte(out, mark)
    put_text(out, text)
    for at in range(start, out.size - 2):
        if out.data[at] in b"\r\n":
            out.data[at] = b" "
    return 0


cdef int put_all(Output out, object items, bint resp3) except -1:
    for item in items:
        put_reply(out, item, resp3)
    return 0


cdef int put_reply(Output out, object reply, bint resp3) except -1:
    kind = type(reply)
    if kind is bytes:
        return put_bulk(out, reply)
    if kind is Status:
        return put_line(out, b"+", reply)
    if kind is int or kind is bool:
        return put_header(out, b":", reply)
    if reply is None or reply is NULL_ARRAY:
        return put_literal(out, "_\r\n" if resp3 else "$-1\r\n" if reply is None else "*-1\r\n")
    if kind is list or kind is tuple:
        put_header(out, b"*", len(reply))
        return put_all(out, reply, resp3)
    return put_rare_reply(out, reply, kind, resp3)


cdef int put_rare_reply(Output out, object reply, object kind, bint resp3) except -1:
    if kind is float or kind is DoubleText:
        text = score_text(reply) if kind is float else reply
        return put_line(out, b",", text) if resp3 else put_bulk(out, text)
    if kind is dict or kind is Attributes:
        put_header(out, b"*" if not resp3 else b"%" if kind is dict else b"|", len(reply) * (2 - resp3))
        for name, value in (<dict>reply).items():
            put_reply(out, name, resp3)
            put_reply(out, value, resp3)
        return 0
    if kind is Pairs and not resp3:
        put_header(out, b"*", 2 * len(reply))
        for pair in reply:
            put_all(out, pair, resp3)
        return 0
    if kind is Pairs or kind is Members or kind is Push:
        put_header(out, b"*" if kind is Pairs or not resp3 else b"~" if kind is Members else b">", len(reply))
        return put_all(out, reply, resp3)
    if kind is replies.Truth:
        return put_line(out, b"#", b"t" if reply else b"f") if resp3 else put_header(out, b":", reply)
    if kind is BigNumber:
        return put_line(out, b"(", reply) if resp3 else put_bulk(out, reply)
    if kind is Several:
        return put_all(out, reply, resp3)
    if kind is Verbatim and resp3:
        put_header(out, b"=", 4 + len(reply))
        put_literal(out, "txt:")
        return put_text(out, reply)
    if kind is str or kind is Verbatim:
        return put_bulk(out, reply.encode() if kind is str else reply)
    if isinstance(reply, ReplyError):
        return put_line(out, b"-", reply.line)
    raise TypeError(f"a {kind.__name__} is not a reply")


def encode_reply(reply, bint resp3):
    cdef Output out = Output()
    put_reply(out, reply, resp3)
    return out.to_bytes()
