"""Holds one replication stream: its ID, its backlog, and the replicas that receive it."""

import asyncio
import secrets

from rdbkit.aof._effects import EffectEncoder
from rdbkit.client.sync import Position
from rdbkit.rdb.targets import TARGETS, Target
from rdbkit.text import printable
from server.core.engine import Engine
from server.core.keyspace.database import Effect
from server.process import log
from server.replication.downgrade import PLAIN, as_state, is_plain, understands, without_counters
from server.replication.replica import Replica

NO_ID = "0" * 40


class Feed:
    """Until a feed is active, no replica knows its ID, and it costs nothing."""

    def __init__(self, engine: Engine, backlog_bytes: int) -> None:
        self._engine, self.backlog_bytes = engine, backlog_bytes
        self.replicas: list[Replica] = []
        self.is_active = self._is_flush_scheduled = False
        self.is_held = False  # In a manual failover, a replica of Redis waits for exactly our offset.
        self._pending, self._messages = EffectEncoder(), list[Effect]()
        self.start_at(Position(secrets.token_hex(20), 0))

    def start_at(self, position: Position) -> None:
        self.id, self._flushed = position
        self.previous_id, self.previous_end = NO_ID, -1
        self.backlog, self._written_until, self._has_writes = bytearray(), self._flushed, False
        # For each target, this offset is past the last command that the target lacks.
        self._foreign_until: dict[str, int] = {}
        # This is the end of the relayed bytes, and the family of the primary that sent them.
        self._relayed: tuple[int, str] = -1, ""

    def rename(self, new_id: str) -> None:
        """A replica that knows the old ID can resume, unless it is past the current offset."""
        self.flush()
        self.previous_id, self.previous_end, self.id = self.id, self._flushed, new_id
        self._pending.start_file()

    @property
    def offset(self) -> int:
        return self._flushed + len(self._pending)

    @property
    def written_until(self) -> int:
        """Returns the offset of the last write, since later pings and messages need no waiting for."""
        return self.offset if self._has_writes else self._written_until

    def add(self, effects: list[Effect]) -> None:
        """The engine calls this as its journal."""
        for _, argv in effects:
            if argv[0] not in PLAIN and not is_plain(argv):
                effects = self._fitted(effects)
                break
        self._pending.add(effects)
        self._has_writes = True
        if not self._is_flush_scheduled:
            self._schedule_flush()

    def add_message(self, effect: Effect) -> None:
        """The message is sent after the transaction in which it was published."""
        self._messages.append(effect)
        self._schedule_flush()

    def relay(self, data: bytes, family: str) -> None:
        self.flush()
        self._send(data)
        self._relayed, self._written_until = (self._flushed, family), self._flushed

    def append(self, data: bytes) -> None:
        """Sends a command that changes no data, and that the replicas can do without."""
        if not self.is_held:
            self.flush()
            self._send(data)

    def flush(self) -> None:
        self._is_flush_scheduled, self._written_until, self._has_writes = False, self.written_until, False
        while self._messages and not self._engine.effects:
            self._pending.add([self._messages.pop(0)])
        if data := self._pending.peek():
            self._pending.clear()
            self._send(data)

    def cut(self) -> Position:
        """Returns the position for a snapshot. The stream after it begins with a SELECT."""
        self.flush()
        self._pending.start_file()
        return Position(self.id, self._flushed)

    def since(self, position: Position, target: Target | None) -> bytes | None:
        """Returns None if the backlog lacks that position, or if the target could misread what follows."""
        self.flush()
        replication_id, offset = position
        is_known = replication_id == self.id or (
            replication_id == self.previous_id and offset <= self.previous_end
        )
        is_unfit = target is not None and (
            offset < self._foreign_until.get(target.name, 0)
            or (offset < self._relayed[0] and target.family != self._relayed[1])
        )
        if not (self.is_active and is_known and 0 <= self._flushed - offset <= len(self.backlog)) or is_unfit:
            return None
        return bytes(self.backlog[len(self.backlog) - (self._flushed - offset) :])

    def drop_replicas(self) -> None:
        self.flush()
        for replica in list(self.replicas):
            replica.was_sent_away = True
            replica.connection.abort()

    def _schedule_flush(self) -> None:
        self._is_flush_scheduled = True
        asyncio.get_running_loop().call_soon(self.flush)

    def _send(self, data: bytes) -> None:
        self._flushed += len(data)
        self.backlog += data
        del self.backlog[: -self.backlog_bytes]
        for replica in list(self.replicas):
            replica.send(data)

    def _fitted(self, effects: list[Effect]) -> list[Effect]:
        def lacks(target: Target | None, some: list[Effect]) -> bool:
            return target is not None and not all(understands(target, argv) for _, argv in some)

        if {each.target and each.target.name for each in self.replicas} == {"redis-6.2"}:
            effects = [(db, without_counters(argv)) for db, argv in effects]
        if lacking := [each for each in self.replicas if lacks(each.target, effects)]:
            targets = {each.target.name: each.target for each in self.replicas if each.target}
            if state := as_state(self._engine, effects, targets.values()):
                effects, lacking = state, []
        for replica in lacking:
            names = printable(b", ".join(dict.fromkeys(argv[0].upper() for _, argv in effects))[:200])
            log.warning(
                "Dropping the replica %s, which cannot hold what was written by %s.", replica.host, names
            )
            replica.cannot_hold_data = True
            replica.connection.abort()
        self._foreign_until |= {
            name: self.offset + 1 for name, each in TARGETS.items() if lacks(each, effects)
        }
        return effects
