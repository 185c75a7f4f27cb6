"""Changes a group when a consumer reads or claims, and logs that in a form that replays at any time."""

from server.core.commands.stream_groups import group_changed
from server.core.replies import ReplyError, shown
from server.core.session import Session
from server.core.types.stream import Stream
from server.core.types.stream_group import Delivery, Group
from server.core.types.stream_ids import id_text


def find_group(c: Session, key: bytes, name: bytes, context: str = "") -> tuple[Stream, Group]:
    stream = c.db.read(key, Stream)
    if stream is None or name not in stream.groups:
        raise ReplyError(f"No such key '{shown(key)}' or consumer group '{shown(name)}'{context}", "NOGROUP")
    return stream, stream.groups[name]


class ConsumerAction:
    """Tracks one command by one consumer, and creates the consumer if needed. Call `finish` at the end."""

    def __init__(self, c: Session, key: bytes, stream: Stream, group: Group, consumer_name: bytes) -> None:
        self._session, self._key, self.stream, self.group = c, key, stream, group
        self._is_new = self._is_unlogged = consumer_name not in group.consumers
        if self._is_unlogged:
            c.db.raise_event(key, "t", "xgroup-createconsumer")
        self._has_logged = False
        self._logged_last_id = group.last_id
        self.consumer = group.consumers.get(consumer_name) or group.add_consumer(consumer_name, c.now_ms)
        self.consumer.seen_at_ms = c.now_ms

    def take(self, id: int, at_ms: int, count: int) -> None:
        self.consumer.active_at_ms = self._session.now_ms
        self._log_claim(self.group.deliver(id, self.consumer, at_ms, count))

    def read_again(self, delivery: Delivery) -> None:
        """Redis does not log a repeated read, and so forgets the delivery count at a restart. We log it."""
        self._log_claim(
            self.group.deliver(delivery.id, self.consumer, self._session.now_ms, delivery.count + 1)
        )

    def drop(self, delivery: Delivery) -> None:
        """Drops a delivery whose entry was deleted.

        It is logged as XACK, since Redis 6.2 would keep the delivery after an XCLAIM.
        """
        self.group.acknowledge(delivery.id)
        self._log(b"XACK", self._key, self.group.name, id_text(delivery.id))

    def finish(self, changes: int, *, has_advanced: bool = False) -> None:
        """A new consumer counts as one more change."""
        group = self.group
        if self._is_unlogged:
            self._log(b"XGROUP", b"CREATECONSUMER", self._key, group.name, self.consumer.name)
        if has_advanced or self._logged_last_id != group.last_id:  # XCLAIM cannot carry ENTRIESREAD.
            read = -1 if group.entries_read is None else group.entries_read
            self._log(
                b"XGROUP", b"SETID", self._key, group.name, id_text(group.last_id), b"ENTRIESREAD", read
            )
        if self._has_logged:
            group_changed(self._session, self._key, self.stream, group, changes + self._is_new)

    def _log_claim(self, delivery: Delivery) -> None:
        self._log(
            *(b"XCLAIM", self._key, self.group.name, self.consumer.name, 0, id_text(delivery.id)),
            *(b"TIME", delivery.at_ms, b"RETRYCOUNT", delivery.count, b"FORCE", b"JUSTID"),
            *(b"LASTID", id_text(self.group.last_id)),
        )
        self._logged_last_id, self._is_unlogged = self.group.last_id, False

    def _log(self, *argv: bytes | int) -> None:
        self._has_logged = True
        self._session.log_as(*argv)
