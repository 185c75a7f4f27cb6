"""Implements SAVE, BGSAVE, BGREWRITEAOF, WAITAOF and SHUTDOWN."""

from collections.abc import Callable

from server.core.arguments import bounded, not_negative, timeout_from_milliseconds
from server.core.registry import command
from server.core.replies import OK, Block, Reply, ReplyError, Several, Status, syntax_error
from server.net.client import Client
from server.net.replica_waits import count_reached
from server.persistence.jobs import FAILURES


def attempt(action: Callable[[], None]) -> None:
    try:
        action()
    except FAILURES as error:
        raise ReplyError(str(error).encode(errors="replace")) from None


def _refuse_second_save(c: Client) -> None:
    if c.server.persistence.dump.job.child:
        raise ReplyError("Background save already in progress")


@command("save")
def save(c: Client) -> Reply:
    _refuse_second_save(c)
    attempt(c.server.persistence.dump.save)
    return OK


@command("bgsave")
def bgsave(c: Client, *arguments: bytes) -> Reply:
    if [word.lower() for word in arguments] not in ([], [b"schedule"]):
        raise syntax_error()
    _refuse_second_save(c)
    persistence = c.server.persistence
    # A snapshot in the middle of a transaction would hold half of it.
    if c.queue is not None or (persistence.is_busy and arguments):
        persistence.dump.job.is_scheduled = True
        return Status(b"Background saving scheduled")
    if persistence.is_busy:
        raise ReplyError(
            "Another child process is active (AOF?): can't BGSAVE right now. "
            "Use BGSAVE SCHEDULE in order to schedule a BGSAVE whenever possible."
        )
    attempt(persistence.start_save)
    return Status(b"Background saving started")


@command("bgrewriteaof")
def bgrewriteaof(c: Client) -> Reply:
    persistence = c.server.persistence
    if persistence.aof.job.child:
        raise ReplyError("Background append only file rewriting already in progress")
    if c.queue is not None or persistence.is_busy:
        persistence.aof.job.is_scheduled = True
        return Status(b"Background append only file rewriting scheduled")
    attempt(persistence.start_rewrite)
    return Status(b"Background append only file rewriting started")


@command("lastsave")
def lastsave(c: Client) -> Reply:
    return int(c.server.persistence.dump.saved_at)


@command("waitaof")
def waitaof(c: Client, local: bytes, replicas: bytes, timeout: bytes) -> Reply:
    if (replication := c.server.replication).upstream is not None:
        raise ReplyError("WAITAOF cannot be used with replica instances.")
    needs_log, needs_replicas = bounded(local, 0, 1), not_negative(replicas)
    timeout_ms, persistence = timeout_from_milliseconds(timeout, c.now_ms), c.server.persistence
    if (appender := persistence.aof.appender) is None and needs_log:
        raise ReplyError("WAITAOF cannot be used when numlocal is set but appendonly is disabled.")
    is_logged = appender is not None and not len(appender.pending) and not c.engine.effects
    offset = replication.feed.written_until
    is_synced = appender is not None and is_logged and persistence.aof.is_synced(appender.written)
    reply = [int(is_synced), count_reached(replication.feed, offset, on_disk=True)]
    if (reply[0] >= needs_log and reply[1] >= needs_replicas) or c.queue is not None:
        return reply
    block = Block((), object, timeout_ms, on_timeout=reply)
    if appender is not None:
        c.server.durability.await_sync(c, reply, then_release=reply[1] >= needs_replicas)
    if reply[1] < needs_replicas:
        c.server.replica_waits.add(c, offset, needs_replicas, block, needs_log)
    return block


@command("shutdown")
def shutdown(c: Client, *arguments: bytes) -> Reply:
    flags = {word.lower() for word in arguments}
    if flags == {b"abort"}:
        raise ReplyError("No shutdown in progress.")
    if not flags <= {b"nosave", b"save", b"now", b"force"} or flags >= {b"save", b"nosave"}:
        raise syntax_error()
    saves = True if b"save" in flags else False if b"nosave" in flags else None
    if not c.server.stop(
        "User requested shutdown", saves=saves, forces=b"force" in flags, waits=b"now" not in flags
    ):
        raise ReplyError("Errors trying to SHUTDOWN. Check logs.")
    return Several()
