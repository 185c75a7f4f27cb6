from server.core.registry import command
from server.core.replies import NULL_ARRAY, OK, Block, Reply, ReplyError
from server.core.session import Session


@command("multi")
def multi(c: Session) -> Reply:
    if c.queue is not None:
        raise ReplyError("MULTI calls can not be nested")
    c.queue = []
    return OK


@command("discard")
def discard(c: Session) -> Reply:
    if c.queue is None:
        raise ReplyError("DISCARD without MULTI")
    c.end_transaction()
    return OK


@command("exec")
def exec_(c: Session) -> Reply:
    if (queue := c.queue) is None:
        raise ReplyError("EXEC without MULTI")
    for db, key in c.watched:
        db.notice_expiry(key)
    is_spoiled, watch_failed = c.queue_is_spoiled, c.watch_failed
    c.unwatch()
    try:
        if is_spoiled:
            raise ReplyError("Transaction discarded because of previous errors.", "EXECABORT")
        if watch_failed:
            return NULL_ARRAY
        replies = [
            c.call_queued(queued, argv) if c.is_restricted else c.engine.call(c, queued, argv)
            for queued, argv in queue
        ]
    finally:
        c.end_transaction()
    c.engine.is_logged = True
    for reply in replies:
        if type(reply) is ReplyError:
            c.engine.note_error(reply)
    return [reply.otherwise if isinstance(reply, Block) else reply for reply in replies]


@command("watch")
def watch(c: Session, *keys: bytes) -> Reply:
    if c.queue is not None:
        raise ReplyError("WATCH inside MULTI is not allowed")
    for key in keys:
        c.db.watch(key, c)
        c.watched.add((c.db, key))
    return OK


@command("unwatch")
def unwatch(c: Session) -> Reply:
    c.unwatch()
    return OK
