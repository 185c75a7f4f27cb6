"""Runs the server's core without a network, and with a clock that the test sets."""

import io

from server.core.engine import Engine
from server.core.replies import Block
from server.core.session import Session
from server.net._replies import encode_reply
from tests.support.wire import as_bytes, read_reply

START_MS = 1_800_000_000_000


class Core:
    """Calling it runs a command, and returns the reply as `Wire` would. `log` collects the effects."""

    def __init__(self, engine=None):
        if engine is None:
            engine = Engine(seed=0)
            engine.shared.now_ms = START_MS
        self.engine, self.session, self.log = engine, Session(engine), []
        engine.journal = engine.journal or self.log.extend

    def __call__(self, *argv):
        reply = self.engine.execute(self.session, [as_bytes(word) for word in argv])
        reply = reply.otherwise if isinstance(reply, Block) else reply
        return read_reply(io.BytesIO(encode_reply(reply, self.session.resp3)))

    def wait(self, milliseconds):
        self.engine.shared.now_ms += milliseconds
