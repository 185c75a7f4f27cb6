"""Implements XGROUP."""

from collections.abc import Sequence

from server.core.arguments import Options, integer
from server.core.commands.stream_arguments import entry_id, id_or_extreme
from server.core.registry import command
from server.core.replies import OK, Reply, ReplyError, bad_subcommand, shown
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_group import Group

_MOST_CREATE_OPTIONS = 3
_MOST_SETID_OPTIONS = 2


def named_group(stream: Stream, key: bytes, name: bytes) -> Group:
    if (group := stream.groups.get(name)) is None:
        raise ReplyError(f"No such consumer group '{shown(name)}' for key name '{shown(key)}'", "NOGROUP")
    return group


def group_changed(c: Session, key: bytes, stream: Stream, group: Group, count: int = 1) -> None:
    stream.reweigh(group)
    c.db.changed(key, stream, count, quietly=True)


def _required(stream: Stream | None) -> Stream:
    if stream is None:
        raise ReplyError(
            "The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use "
            "the MKSTREAM option to create an empty stream automatically."
        )
    return stream


def _options(subcommand: bytes, arguments: Sequence[bytes]) -> tuple[int | None, bool]:
    """Returns the ENTRIESREAD and MKSTREAM options."""
    entries_read, makes_stream = -1, False
    options = Options(arguments)
    for word in options:
        if word == b"mkstream" and subcommand == b"CREATE":
            makes_stream = True
        elif word != b"entriesread" or not options.left:
            raise bad_subcommand("xgroup", subcommand)
        elif (entries_read := integer(options.operand())) < -1:
            raise ReplyError("value for ENTRIESREAD must be positive or -1")
    return None if entries_read < 0 else entries_read, makes_stream


def _as_producer_kept(c: Session, stream: Stream, entries_read: int | None, *words: bytes) -> int | None:
    """Lowers ENTRIESREAD where the AOF's server did, and logs the lower count for other servers.

    `words` are the arguments of XGROUP before the count.
    """
    if (
        entries_read is None
        or entries_read <= stream.entries_added
        or not c.is_replaying_log_of("redis-8.6", "redis-8.8", "redis-8.10", "redis-8.12")
    ):
        return entries_read
    c.log_as(b"XGROUP", *words, b"ENTRIESREAD", stream.entries_added)
    return stream.entries_added


@command("xgroup|create")
def create(c: Session, key: bytes, name: bytes, position: bytes, *arguments: bytes) -> Reply:
    entries_read, makes_stream = _options(b"CREATE", arguments)
    found = c.db.fetch(key, Stream)
    stream = Stream() if found is None and makes_stream else _required(found)
    if len(arguments) > _MOST_CREATE_OPTIONS:
        raise bad_subcommand("xgroup", b"CREATE")
    last_id = stream.last_id if position == b"$" else entry_id(position)
    if name in stream.groups:
        raise ReplyError("Consumer Group name already exists", "BUSYGROUP")
    kept = _as_producer_kept(c, stream, entries_read, b"CREATE", key, name, position, b"MKSTREAM")
    stream.add_group(Group(name, last_id, kept))
    c.db.changed(key, stream, quietly=found is not None)
    return OK


@command("xgroup|setid")
def setid(c: Session, key: bytes, name: bytes, position: bytes, *arguments: bytes) -> Reply:
    entries_read, _ = _options(b"SETID", arguments)
    stream = _required(c.db.fetch(key, Stream))
    group = named_group(stream, key, name)
    if len(arguments) > _MOST_SETID_OPTIONS:
        raise bad_subcommand("xgroup", b"SETID")
    group.last_id = stream.last_id if position == b"$" else id_or_extreme(position)
    group.entries_read = _as_producer_kept(c, stream, entries_read, b"SETID", key, name, position)
    group_changed(c, key, stream, group)
    return OK


@command("xgroup|destroy")
def destroy(c: Session, key: bytes, name: bytes) -> Reply:
    stream = _required(c.db.fetch(key, Stream))
    if name not in stream.groups:
        return 0
    stream.remove_group(name)
    c.db.changed(key, stream, quietly=True)
    c.db.wake(key)  # The group's blocked readers must get their error.
    return 1


@command("xgroup|createconsumer")
def createconsumer(c: Session, key: bytes, group_name: bytes, name: bytes) -> Reply:
    stream = _required(c.db.fetch(key, Stream))
    group = named_group(stream, key, group_name)
    if is_new := name not in group.consumers:
        group.add_consumer(name, c.now_ms)
        group_changed(c, key, stream, group)
    return is_new


@command("xgroup|delconsumer")
def delconsumer(c: Session, key: bytes, group_name: bytes, name: bytes) -> Reply:
    stream = _required(c.db.fetch(key, Stream))
    group = named_group(stream, key, group_name)
    if (consumer := group.consumers.get(name)) is None:
        return 0
    group.remove_consumer(consumer)
    group_changed(c, key, stream, group)
    return len(consumer.pending)
