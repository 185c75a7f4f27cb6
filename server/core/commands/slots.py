"""Replays what a cluster node logs when slots move. Clients get a standalone server's error."""

from itertools import chain

from rdbkit.protocol._slots import SLOTS
from server.core.arguments import bounded, integer, pairs
from server.core.commands.databases import is_flush_mode
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, syntax_error
from server.core.session import Session


def no_cluster() -> ReplyError:
    return ReplyError("This instance has cluster support disabled")


def _slots(first: bytes, last: bytes) -> range:
    complaint = "syntax error, not a range of slots"
    start = bounded(first, 0, SLOTS - 1, complaint)
    return range(start, bounded(last, start, SLOTS - 1, complaint) + 1)


def _delete(c: Session, *ranges: range) -> Reply:
    """Deletes the slots' keys in every database, since a Valkey cluster can have several."""
    for db in filter(lambda db: len(db.keys), c.engine.databases):
        for slot in chain(*ranges):
            for key in db.by_slot().keys_in(slot):
                db.remove(key)
    return OK


@command("trimslots")
def trimslots(c: Session, word: bytes, count: bytes, *ends: bytes) -> Reply:
    if not c.is_replaying:
        raise no_cluster()
    if word.lower() != b"ranges" or 2 * integer(count, "syntax error") != len(ends):
        raise syntax_error()
    return _delete(c, *(_slots(*each) for each in pairs(ends)))


@command("cluster")
def cluster(c: Session, subcommand: bytes, *arguments: bytes) -> Reply:
    if not c.is_replaying:
        raise no_cluster()
    if subcommand.lower() != b"flushslot" or not arguments or not is_flush_mode(arguments[1:]):
        raise syntax_error()
    return _delete(c, _slots(arguments[0], arguments[0]))
