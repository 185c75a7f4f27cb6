"""Implements the conditions on a string's value or digest: IFEQ, IFNE, IFDEQ and IFDNE."""

from xxhash import xxh3_64_hexdigest

from server.core.registry import command
from server.core.replies import Reply, ReplyError, wrong_arity
from server.core.session import Session

COMPARISONS = frozenset({b"ifeq", b"ifne", b"ifdeq", b"ifdne"})

_DIGEST_LETTERS = 16


def holds(comparison: bytes, operand: bytes, value: bytes | None) -> bool:
    """A key that does not exist equals nothing."""
    if value is not None and comparison.startswith(b"ifd"):
        if len(operand) != _DIGEST_LETTERS:
            raise ReplyError(f"must be exactly {_DIGEST_LETTERS} hexadecimal characters")
        value, operand = xxh3_64_hexdigest(value).encode(), operand.lower()
    return (value == operand) == comparison.endswith(b"eq")


def _delete_if(c: Session, key: bytes, is_wanted: bool) -> Reply:
    if is_wanted:
        c.db.remove(key)
        c.log_as(b"DEL", key)
    return is_wanted


@command("digest")
def digest(c: Session, key: bytes) -> Reply:
    return None if (value := c.db.read(key, bytes)) is None else xxh3_64_hexdigest(value)


@command("delifeq")
def delifeq(c: Session, key: bytes, expected: bytes) -> Reply:
    return _delete_if(c, key, c.db.fetch(key, bytes) == expected)


@command("delex")
def delex(c: Session, key: bytes, *condition: bytes) -> Reply:
    if len(condition) not in (0, 2):
        raise wrong_arity("delex")
    if not (exists := c.db.probe(key) is not None) or not condition:
        return _delete_if(c, key, exists)
    if not isinstance(value := c.db.read(key), bytes | bytearray):
        raise ReplyError("Key should be of string type if conditions are specified")
    if (comparison := condition[0].lower()) not in COMPARISONS:
        raise ReplyError("Invalid condition. Use IFEQ, IFNE, IFDEQ, or IFDNE")
    return _delete_if(c, key, holds(comparison, condition[1], bytes(value)))
