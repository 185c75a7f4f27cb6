from collections.abc import Callable, Sequence

from rdbkit.protocol.signatures import Signature
from server.core.keyspace._store import Shared
from server.core.keyspace.database import Database, Effect, Journal
from server.core.observer import Observer
from server.core.replies import Reply

class Command:
    signature: Signature
    handler: Callable[..., Reply]
    name: str
    arity: int
    words: int
    writes: bool
    needs_memory: bool
    sees_data: bool
    suits_scripts: bool
    subcommands: dict[bytes, Command]
    calls: int
    nanoseconds: int
    durations: list[int]
    rejected: int
    failed: int
    def __init__(self, signature: Signature, handler: Callable[..., Reply]) -> None: ...

class Caller:
    db: Database
    resp3: bool
    is_restricted: bool
    served_slots: bytearray | None
    queue: list[tuple[Command, Sequence[bytes]]] | None
    last_command: Command | None

class Dispatcher:
    shared: Shared
    ready: dict[tuple[Database, bytes], None]
    journal: Journal | None
    observers: tuple[Observer, ...] | None
    write_refusal: bytes | None  # This is the whole line of the error reply.
    effects: list[Effect]
    is_logged: bool
    memory_limit: int
    def __init__(self, shared: Shared, by_spelling: dict[bytes, Command]) -> None: ...
    def execute(self, session: Caller, argv: Sequence[bytes]) -> Reply: ...
    def call(self, session: Caller, command: Command, argv: Sequence[bytes]) -> Reply: ...
    def record(self, db: Database, argv: Sequence[bytes]) -> int: ...
    def commit(self) -> int: ...
