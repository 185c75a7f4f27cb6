from collections.abc import Callable, Iterator

from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.protocol.signatures import Signature
from rdbkit.rdb.grammar._cursor import Cursor

class Verb:
    name: bytes  # as logged, in upper case
    signature: Signature | None  # of what it stands for
    is_skipped: bool
    writes: bool
    count: int
    first_at: int
    def names(self) -> set[bytes]: ...

class Scanner(Iterator[list[bytes]]):
    """Times are -1 where they are not known."""

    end: int
    offset: int
    # Of the latest command:
    verb: Verb
    start: int
    db: int
    time_ms: int
    time_is_exact: bool  # or else it stands for the whole second that it begins
    in_transaction: bool
    in_annotation: bool
    # Of all that it has read:
    verbs: dict[bytes, Verb]
    committed: int  # the end of the last record outside a transaction
    sealed: int  # the end of the last such seal
    commands: int
    unstamped: int  # commands before the first timestamp
    highest_db: int
    unsealed: list[range]  # before a seal, if seals are checked
    seal_end: int
    seals: int
    vouched: int  # bytes of seals, and of their stretches
    stamps: int
    stamp_ms: int
    first_ms: int
    last_ms: int
    nested_multi: tuple[int, Verb] | None  # the first
    lone_exec: tuple[int, Verb] | None
    misfit: tuple[int, Verb] | None  # the first command with the wrong number of arguments
    def __init__(
        self,
        cursor: Cursor,
        end: int,
        vocabulary: Vocabulary,
        *,
        crc_of_range: Callable[[int, int], int] | None = None,
        clock: Scanner | None = None,
        stamp_ms: int = -1,
        db: int = 0,
    ) -> None: ...
    def __next__(self) -> list[bytes]: ...
    def argv(self) -> list[bytes]: ...
    def written_keys(self) -> list[bytes]: ...
    def skip_all(self) -> None: ...
    def forget_input(self) -> None: ...
