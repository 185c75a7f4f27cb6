"""A client that keeps every distinction of RESP, so that two servers' replies can be compared exactly."""

import socket
from typing import NamedTuple


class Typed(NamedTuple):
    """Any reply but a bulk string, an integer or an array. `mark` is its first byte."""

    mark: str
    value: object = None


OK = Typed("+", b"OK")
NULL, NULL_ARRAY = Typed("$"), Typed("*")


def is_error(reply):
    return isinstance(reply, Typed) and reply.mark == "-"


def as_bytes(argument):
    return argument if isinstance(argument, bytes) else str(argument).encode()


def request(*argv):
    words = [b"$%d\r\n%b\r\n" % (len(word), word) for word in map(as_bytes, argv)]
    return b"*%d\r\n" % len(argv) + b"".join(words)


def read_reply(file):
    if not (line := file.readline()):
        raise EOFError("the server closed the connection")
    mark, text = chr(line[0]), line[1:-2]
    if mark == ":":
        return int(text)
    if mark in "+-,#(" or mark == "_" or text == b"-1":
        return Typed(mark, text if mark in "+-,#(" else None)
    if mark in "$=":
        data = file.read(int(text) + 2)[:-2]
        return data if mark == "$" else Typed(mark, data)
    items = [read_reply(file) for _ in range(int(text) * (2 if mark in "%|" else 1))]
    return items if mark == "*" else Typed(mark, items)


class Wire:
    """Calling it sends a command and returns the reply."""

    def __init__(self, address):
        self.socket = socket.socket(socket.AF_INET if isinstance(address, tuple) else socket.AF_UNIX)
        self.socket.settimeout(30)
        self.socket.connect(address if isinstance(address, tuple) else str(address))
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def __call__(self, *argv):
        self.send(*argv)
        return self.receive()

    def send(self, *argv):
        self.socket.sendall(request(*argv))

    def receive(self):
        return read_reply(self.file)

    def close(self):
        self.file.close()
        self.socket.close()
