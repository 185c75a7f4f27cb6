from collections.abc import Callable, Iterator

from rdbkit.aof.vocabulary import Vocabulary
from rdbkit.protocol.signatures import Signature
from rdbkit.rdb.grammar._cursor import Cursor

LAST_LABEL: bytes

class Verb:
    name: bytes  # This is the name in the AOF, in upper case.
    signature: Signature | None  # For a renamed command, this is the signature of the original.
    is_skipped: bool
    writes: bool
    count: int
    first_at: int
    def names(self) -> set[bytes]: ...

class Scanner(Iterator[list[bytes]]):
    """A time is -1 if it is not known."""

    end: int
    offset: int
    # These describe the latest command.
    verb: Verb
    start: int
    unit: int  # The command's transaction starts here, or else the command itself.
    db: int
    time_ms: int
    time_is_exact: bool  # If False, the command ran at some time in the second that starts at `time_ms`.
    in_transaction: bool
    in_annotation: bool
    # These describe everything that was read so far.
    verbs: dict[bytes, Verb]
    committed: int  # The last record outside a transaction ends here.
    sealed: int  # The last seal outside a transaction ends here.
    commands: int
    unstamped: int  # This counts the commands before the first timestamp.
    highest_db: int
    unsealed: list[range]  # If seals are checked, these ranges precede a seal that does not cover them.
    landmarks: list[int]  # `skip_all` notes an offset outside any transaction every few megabytes.
    seal_end: int
    seals: int
    vouched: int  # This counts the bytes of the seals and the bytes that they cover.
    stamps: int
    stamp_ms: int
    first_ms: int
    last_ms: int
    nested_multi: tuple[int, Verb] | None  # This and the next two hold the first command with each fault.
    lone_exec: tuple[int, Verb] | None
    misfit: tuple[int, Verb] | None  # The command has the wrong number of arguments.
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
        is_labelled: bool = False,
    ) -> None: ...
    def __next__(self) -> list[bytes]: ...
    def argv(self) -> list[bytes]: ...
    def written_keys(self) -> list[bytes]: ...
    def skip_all(self) -> None: ...
    def forget_input(self) -> None: ...
