"""Tells a server's deletions of expired keys and fields from the deletions that a client asked for."""

from rdbkit.protocol.reach import DELETIONS
from rdbtool.logs.writes import Write
from server.dataset import Keys

LOGGED_FOR_EXPIRY = (*DELETIONS, "hdel")


def can_be_expiry(write: Write, db: Keys) -> bool:
    """`db` is the database as it was before the write or its transaction."""
    if write.name not in LOGGED_FOR_EXPIRY or write.is_as_sent or len(write.written) != 1:
        return False

    def has_passed(deadline: int | None) -> bool:
        return deadline is not None and deadline <= write.latest_ms

    key = write.argv[1]
    if write.name in DELETIONS and has_passed(db.deadline(key)):
        return True
    if (names := db.field_names(key)) is None:
        return False
    # When the last fields of a hash expire, Valkey logs the deletion of the key as well.
    fields = write.argv[2:] if write.name == "hdel" else names
    return all(has_passed(db.field(key, field)[1]) for field in fields)
