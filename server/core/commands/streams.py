"""Adds, removes and lists a stream's entries."""

from collections.abc import Iterable
from itertools import islice

from server.core.arguments import Options, integer
from server.core.commands.stream_arguments import Trimming, entry_id, existing, range_end, range_start
from server.core.commands.stream_idempotency import Mark, is_mark, take_mark
from server.core.registry import command
from server.core.replies import NULL_ARRAY, OK, Reply, ReplyError, syntax_error, wrong_arity
from server.core.session import Session
from server.core.types.stream import Entry, Stream
from server.core.types.stream_group import capped
from server.core.types.stream_ids import LAST_ID, LAST_PART, id_text, joined

_MOST_ENTRY_BYTES = 1 << 30
_NO_TRIMMING = Trimming()


def listed(entries: Iterable[Entry], count: int | None = None) -> list[Reply]:
    return [(id_text(id), fields) for id, fields in islice(entries, count)]


def _options_of_add(
    c: Session, arguments: tuple[bytes, ...]
) -> tuple[Trimming, tuple[bytes, ...], Mark | None, tuple[int, int], int]:
    """Returns the trimming, the flags, the mark, the acceptable IDs, and the position of the fields."""
    if arguments[0] == b"*":
        return _NO_TRIMMING, (), None, _acceptable_ids(b"*", c.now_ms), 1
    if arguments[1:4:2] == (b"~", b"*") and arguments[0].lower() == b"maxlen":  # Queues send this form.
        return Trimming.to_about(c, arguments[2]), (), None, _acceptable_ids(b"*", c.now_ms), 4
    trimming, options = Trimming(), Options(arguments)
    flags: tuple[bytes, ...] = ()
    mark: Mark | None = None
    ids = 0, 0
    for word in options:
        if word == b"nomkstream":
            flags = (b"NOMKSTREAM",)
        elif word.startswith(b"idmp") and is_mark(word, options):
            mark = take_mark(word, options, mark)
        elif not trimming.take(word, options):
            ids = _acceptable_ids(word, c.now_ms)
            if mark is not None and word != b"*" and not c.is_replaying:
                raise ReplyError("syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs")
            break
    trimming.settle(c, is_required=False)
    return trimming, flags, mark, ids, options.position


@command("xadd")
def xadd(c: Session, key: bytes, *arguments: bytes) -> Reply:
    trimming, flags, mark, (lowest, highest), start = _options_of_add(c, arguments)
    fields = arguments[start:]
    if not fields or len(fields) % 2:
        raise wrong_arity("xadd")
    if not highest:
        raise ReplyError("The ID specified in XADD must be greater than 0-0")
    if (stream := c.db.fetch(key, Stream)) is None:
        if flags:
            return None
        stream = Stream()
    if mark is not None:
        earlier = mark.earlier_id(c, stream, fields)
        # An AOF has the ID of each added entry, and `*` for a repeat, whichever records are left.
        if arguments[start - 1] == b"*" if c.is_replaying else earlier is not None:
            return _repeated(stream, earlier)
    if stream.last_id == LAST_ID:
        raise ReplyError("The stream has exhausted the last possible ID, unable to add more items")
    if (id := max(lowest, stream.last_id + 1)) > highest:
        raise ReplyError("The ID specified in XADD is equal or smaller than the target stream top item")
    if sum(map(len, fields)) > _MOST_ENTRY_BYTES:
        raise ReplyError("Elements are too large to be stored")
    stream.append(id, fields, c.engine.stream_node_limits)
    text, length = id_text(id), stream.length
    if mark is None and not trimming.minds_groups:
        trimming.apply(stream)
        if c.engine.journal is not None:
            c.log_as(b"XADD", key, *flags, *trimming.as_logged(stream), text, *fields)
    else:  # This is logged in steps, so that a server without these options still adds the entry.
        c.log_as(b"XADD", key, text, *fields)
        if mark is not None:
            mark.record(stream, id)
            mark.log(c, key, id)
        if trimming.apply(stream):
            c.log_as(b"XTRIM", key, *trimming.as_logged(stream))
    c.db.changed(key, stream)
    if stream.length < length:
        c.db.raise_event(key, "t", "xtrim")
    return text


def _repeated(stream: Stream, id: int | None) -> Reply:
    with stream.changing_producers() as producers:
        producers.duplicates = capped(producers.duplicates + 1)
    return None if id is None else id_text(id)


def _acceptable_ids(text: bytes, now_ms: int) -> tuple[int, int]:
    """Returns the lowest and the highest ID that `*`, `ms-*` or a full ID allows."""
    if text == b"*":
        return joined(now_ms, 0), LAST_ID
    if text.endswith(b"-*") and text.count(b"-") == 1:
        lowest = entry_id(text[:-1] + b"0")
        return lowest, lowest + LAST_PART
    id = entry_id(text)
    return id, id


@command("xtrim")
def xtrim(c: Session, key: bytes, *arguments: bytes) -> Reply:
    trimming, options = Trimming(), Options(arguments)
    if not all(trimming.take(word, options) for word in options):
        raise syntax_error()
    trimming.settle(c, is_required=True)
    if (stream := c.db.fetch(key, Stream)) is None:
        return 0
    if removed := trimming.apply(stream):
        c.db.changed(key, stream, removed)
        if trimming.is_approximate or trimming.policy is not None:
            c.log_as(b"XTRIM", key, *trimming.as_logged(stream))
    return removed


@command("xdel")
def xdel(c: Session, key: bytes, *texts: bytes) -> Reply:
    if (stream := c.db.fetch(key, Stream)) is None:
        return 0
    ids = [entry_id(text) for text in texts]
    if deleted := sum(map(stream.delete, ids)):
        c.db.changed(key, stream, deleted)
    return deleted


@command("xsetid")
def xsetid(c: Session, key: bytes, text: bytes, *arguments: bytes) -> Reply:
    id, added, max_deleted = entry_id(text), None, 0
    options = Options(arguments)
    for word in options:
        if word == b"entriesadded":
            if (added := integer(options.operand())) < 0:
                raise ReplyError("entries_added must be positive")
        elif word != b"maxdeletedid":
            raise syntax_error()
        elif id < (max_deleted := entry_id(options.operand())):
            raise ReplyError("The ID specified in XSETID is smaller than the provided max_deleted_entry_id")
    stream = existing(c.db.fetch(key, Stream))
    if id < stream.max_deleted_id and not c.is_replaying:  # Redis allowed this until 7.2.
        raise ReplyError("The ID specified in XSETID is smaller than current max_deleted_entry_id")
    if id < stream.top_id:
        raise ReplyError("The ID specified in XSETID is smaller than the target stream top item")
    if added is not None:
        if added < stream.length:
            raise ReplyError("The entries_added specified in XSETID is smaller than the target stream length")
        stream.entries_added = added
    stream.last_id, stream.max_deleted_id = id, max_deleted or stream.max_deleted_id
    c.db.changed(key, stream, quietly=True)
    return OK


@command("xlen")
def xlen(c: Session, key: bytes) -> Reply:
    stream = c.db.read(key, Stream)
    return 0 if stream is None else stream.length


@command("xrange")
def xrange(
    c: Session, key: bytes, start: bytes, end: bytes, *arguments: bytes, backwards: bool = False
) -> Reply:
    first, last, count = range_start(start), range_end(end), None
    options = Options(arguments)
    for word in options:
        if word != b"count":
            raise syntax_error()
        count = max(integer(options.operand()), 0)
    if (stream := c.db.read(key, Stream)) is None:
        return []
    return NULL_ARRAY if count == 0 else listed(stream.between(first, last, backwards=backwards), count)


@command("xrevrange")
def xrevrange(c: Session, key: bytes, end: bytes, start: bytes, *arguments: bytes) -> Reply:
    return xrange(c, key, start, end, *arguments, backwards=True)
