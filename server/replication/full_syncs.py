"""Forks a snapshot for the replicas that need one, in a version that they can load."""

import asyncio
import io
import tempfile
import time
from collections.abc import Callable
from typing import BinaryIO

from rdbkit.rdb.module_builds import EVERY_MODULE
from rdbkit.rdb.targets import TARGETS, Target, nearest_target
from server.dataset import snapshot
from server.persistence.bookmarks import Bookmark
from server.persistence.child import Child
from server.process import log
from server.replication.feed import Feed
from server.replication.interfaces import Host
from server.replication.replica import Introduction, Replica, State

# A Redis replica does not say its version, so we guess. If it hangs up on the snapshot, we try the next older
# version. If the guessed version cannot hold our data, we try the next newer one.
_LADDER = [TARGETS[f"redis-{each}"] for each in ("6.2", "7.0", "7.2", "7.4", "8.6", "8.8")]
TRY_LATER = "NOMASTERLINK"  # After any other error, a real replica falls back to SYNC.
_REFUSAL_SECONDS = 5
_REMEMBERED_REPLICAS = 1000


class _Scratch:
    """This draft is a file with no name, which needs no sync."""

    def __init__(self) -> None:
        self.file: io.BufferedIOBase = tempfile.TemporaryFile(dir=".")  # noqa: SIM115

    def sync(self) -> None:
        self.file.flush()

    def close(self) -> None:
        self.file.close()


class FullSyncs:
    def __init__(self, server: Host, stream_db: Callable[[], int]) -> None:
        self._server, self._stream_db = server, stream_db
        self._waiting: dict[Replica, Feed] = {}
        self._served: list[Replica] = []  # The running child writes their snapshot.
        self._child: Child | None = None
        self._guesses: dict[tuple[str, int], Target] = {}
        self._unproven: set[tuple[str, int]] = set()  # No snapshot has tested their raised guess yet.
        self._refusals: dict[str, tuple[float, str]] = {}

    def target_of(self, said: Introduction, host: str, *, is_tool: bool) -> Target | None:
        if is_tool or b"rdbkit" in said.abilities:
            return None
        if chosen := self._server.settings.target:
            return chosen
        if said.valkey_version is not None:
            return nearest_target("valkey", said.valkey_version) or TARGETS["valkey-8"]
        likely = "redis-7.4" if b"rdb-channel-repl" in said.abilities else "redis-7.2"
        return self._guesses.get((host, said.port), TARGETS[likely])

    def is_unproven(self, replica: Replica) -> bool:
        """A server older than we guess would skip the commands that it lacks, and acknowledge them."""
        return (replica.host, replica.said.port) in self._unproven

    def refusal_of(self, target: Target | None) -> str | None:
        """Says why a snapshot for this target just failed. Retries would cost a fork each second."""
        at, cause = self._refusals.get(target.name if target else "", (-_REFUSAL_SECONDS, ""))
        return cause if time.monotonic() - at < _REFUSAL_SECONDS else None

    def add(self, replica: Replica, feed: Feed) -> None:
        self._waiting[replica] = feed
        asyncio.get_running_loop().call_soon(self._start)

    def forget(self, replica: Replica) -> None:
        if replica.has_acknowledged:
            self._unproven.discard((replica.host, replica.said.port))
        if replica.cannot_hold_data:
            self._guess_again(replica, +1)
        elif replica.state is not State.WAITING and not (replica.has_acknowledged or replica.was_sent_away):
            self._guess_again(replica, -1)
        self._waiting.pop(replica, None)
        if replica in self._served:
            self._served.remove(replica)
        if self._child is not None and not self._served:
            self._child.kill()
            self._child = None
            asyncio.get_running_loop().call_soon(self._start)

    def keep_alive(self) -> None:
        for replica in (*self._waiting, *self._served):
            replica.connection.write_raw(b"\n")

    def _guess_again(self, replica: Replica, step: int) -> None:
        if len(self._guesses) >= _REMEMBERED_REPLICAS:
            self._guesses.clear()
            self._unproven.clear()
        if replica.target in _LADDER:
            rung = min(max(_LADDER.index(replica.target) + step, 0), len(_LADDER) - 1)
            self._guesses[replica.host, replica.said.port] = _LADDER[rung]
            if self._server.settings.target is None and _LADDER[rung] is not replica.target:
                if step > 0:
                    self._unproven.add((replica.host, replica.said.port))
                log.warning(
                    "The replica %s:%d is now assumed to be %s. If that is wrong, set rdb-target.",
                    replica.host,
                    replica.said.port,
                    _LADDER[rung].name,
                )

    def _start(self) -> None:
        if self._child is not None or not self._waiting or self._server.is_stopping:
            return
        first, feed = next(iter(self._waiting.items()))
        target = first.target
        served = self._served = [
            each for each, its_feed in self._waiting.items() if its_feed is feed and each.target is target
        ]
        self._waiting = {each: its_feed for each, its_feed in self._waiting.items() if each not in served}
        position, engine = feed.cut(), self._server.engine
        engine.shared.now_ms = time.time_ns() // 1_000_000
        aux = Bookmark(position, self._stream_db()).aux

        def write(file: BinaryIO) -> None:
            is_valkey = target is not None and target.family == "valkey"  # Valkey has no vector sets.
            snapshot.write_rdb(engine, file, target, aux, modules=() if is_valkey else [EVERY_MODULE])

        try:
            self._child = Child(
                scratch := _Scratch(), write, lambda problem: self._end(scratch, target, problem)
            )
        except OSError as error:
            self._end(None, target, str(error))
            return
        self._server.persistence.forks += 1
        for replica in list(served):
            replica.held = None if replica.said.wants_only_snapshot else bytearray()
            if replica.acknowledges:
                replica.connection.write_raw(b"+FULLRESYNC %b %d\r\n" % (position[0].encode(), position[1]))

    def _end(self, scratch: _Scratch | None, target: Target | None, problem: str | None) -> None:
        served, self._served, self._child = self._served, [], None
        asyncio.get_running_loop().call_soon(self._start)
        if problem is None and scratch is not None:
            for replica in served:
                replica.send_snapshot(scratch.file.fileno())
            return
        cause = f"the snapshot for a replica failed: {' '.join((problem or '').split())}"
        log.warning("No sync is possible, since %s", cause)
        self._refusals[target.name if target else ""] = time.monotonic(), cause
        for replica in served:
            replica.cannot_hold_data = "cannot hold" in cause
            replica.connection.write_raw(f"-{TRY_LATER} {cause}\r\n".encode(errors="replace"))
            replica.connection.close()
