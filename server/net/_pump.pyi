from asyncio import Transport
from collections.abc import Sequence

from rdbkit.protocol._requests import RequestParser
from server.core.engine import Engine
from server.core.replies import Reply
from server.core.session import Session
from server.net._replies import Output

class Traffic:
    bytes_in: int
    bytes_out: int
    slow_microseconds: int
    promises: int
    stopped_at_ms: int
    late_at_ns: int
    answered: list[Turns]
    def write_answers(self, may_promise: bool) -> None: ...

class Pump:
    requests: RequestParser
    output: Output
    last_active_ms: int
    is_stopped: bool
    is_special: bool
    is_executing: bool
    postponed: list[Reply] | None
    def __init__(self, engine: Engine, traffic: Traffic, max_arguments: int) -> None: ...
    def feed(self, data: bytes) -> None: ...
    def put_back(self, argv: Sequence[bytes]) -> None: ...
    @property
    def output_size(self) -> int: ...
    def execute(self, client: Session, argv: Sequence[bytes]) -> Reply: ...
    def answer(self, client: Session, argv: Sequence[bytes], reply: Reply) -> int: ...

class Turns:
    pump: Pump
    is_closing: bool
    query_limit: int
    _has_sent_all: bool
    _transport: Transport
    def __init__(self, pump: Pump) -> None: ...
    def data_received(self, data: bytes) -> None: ...
    def write_out(self) -> None: ...
    def _take_turn(self, must_rest: bool = False) -> None: ...
