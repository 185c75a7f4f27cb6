from collections.abc import Callable, Sequence

from server.core.replies import Reply
from server.core.session import Session
from server.core.types.hash import Hash

def get(c: Session, key: bytes, /) -> bytes | None: ...
def set_(
    with_options: Callable[[Session, bytes, bytes, Sequence[bytes]], Reply],
    c: Session,
    key: bytes,
    value: bytes,
    /,
    *arguments: bytes,
) -> Reply: ...
def incr(c: Session, key: bytes, amount: int = 1, /) -> int: ...
def delete(c: Session, /, *keys: bytes) -> int: ...
def hset(
    without_expired: Callable[[Session, bytes, Hash, Sequence[bytes]], Hash],
    c: Session,
    key: bytes,
    /,
    *arguments: bytes,
) -> int: ...
def push(left: bool, creates: bool, c: Session, key: bytes, /, *new: bytes) -> int: ...
def sadd(c: Session, key: bytes, /, *new: bytes) -> int: ...
def zadd(
    in_general: Callable[[Session, bytes, Sequence[bytes]], Reply],
    c: Session,
    key: bytes,
    first: bytes,
    member: bytes,
    /,
    *more: bytes,
) -> Reply: ...
