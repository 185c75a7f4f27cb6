"""Holds replies back until their writes are in the AOF, and refuses what a failing disk makes unsafe."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from rdbkit.protocol._requests import RequestParser
from rdbkit.protocol.reach import SWEEPS, key_positions
from rdbkit.protocol.signatures import find_signature
from server.config.settings import Settings
from server.core._dispatch import Command
from server.core.replies import ReplyError
from server.net._replies import encode_reply
from server.net.blocking import BlockedClients
from server.net.link import Link
from server.net.peer import Peer
from server.net.statistics import Statistics
from server.persistence.manager import Persistence
from server.replication.roles import Replication

_SNAPSHOT_FAILED = (
    "Writes are refused because the last snapshot could not be saved (stop-writes-on-bgsave-error). "
    "The server's log has the cause."
)
_UNLIMITED = 1 << 62


class Durability:
    def __init__(
        self,
        settings: Settings,
        persistence: Persistence,
        replication: Replication,
        statistics: Statistics,
        clients: Mapping[int, Peer],
        blocked: BlockedClients,
        settle: Callable[[], None],
    ) -> None:
        self._settings, self._aof, self._dump = settings, persistence.aof, persistence.dump
        self._replication, self._statistics = replication, statistics
        self._clients, self._blocked, self._settle = clients, blocked, settle
        self._held: set[Link] = set()
        self._commit_is_scheduled = False
        self._syncs_awaited: dict[Peer, tuple[int, list[int], bool]] = {}
        self.refusal: str | None = None  # This says why writes are refused.
        self._unlogged: set[bytes] | None = set()  # No one may read these keys. None means all keys.

    @property
    def is_up_to_date(self) -> bool:
        """Returns whether every write so far may be acknowledged."""
        appender = self._aof.appender
        return appender is None or not (len(appender.pending) or appender.error or appender.is_too_far_behind)

    def holds(self, connection: Link) -> bool:
        """Returns whether the connection's output must wait for the next commit."""
        if self.is_up_to_date:
            return False
        self.schedule_commit()
        if not connection.pump.output.has_promises:
            return False
        self._held.add(connection)
        return True

    def schedule_commit(self) -> None:
        if not self._commit_is_scheduled:
            self._commit_is_scheduled = True
            asyncio.get_running_loop().call_soon(self.commit)

    def commit(self) -> None:
        self._commit_is_scheduled = False
        if (appender := self._aof.appender) is not None:
            appender.flush()
            if appender.error and self._statistics.promises:
                self.reconsider()
            elif self._held and not appender.error and appender.is_too_far_behind:
                if not all(each.is_withheld for each in self._held):
                    appender.delays += 1
                appender.start_sync()
                for connection in self._held:
                    connection.withhold()
                return
            if self._syncs_awaited:
                self._answer_awaited_syncs()
        self._release(None)

    def reconsider(self) -> None:
        """Call it when a sync, save or rewrite ends, a failure begins or ends, or a setting changes."""
        appender = self._aof.appender
        refusal, self._unlogged = None, set()
        if appender is not None and appender.error:
            refusal = f"Errors writing to the AOF file: {appender.error}"
            if appender.policy == "always":
                self._unlogged = _keys_in(appender.unsynced_bytes + appender.pending.peek())
            self._held |= {
                each.connection for each in self._clients.values() if each.connection.pump.output.has_promises
            }
            self._release(ReplyError(f"{refusal}. The command may or may not take effect.", "MISCONF"))
        elif self._dump.job.failures and self._dump.save_rules:
            refusal = _SNAPSHOT_FAILED if self._settings.flag("stop-writes-on-bgsave-error") else None
        if appender is None or appender.error:
            self._statistics.promises = 0
        else:
            self._statistics.promises = 2 if appender.policy == "always" else 1
        if refusal != self.refusal:
            self.refusal = refusal
            for client in self._clients.values():
                client.refresh()
        if self._held or self._syncs_awaited:
            self.schedule_commit()
        if (upstream := self._replication.upstream) is not None and upstream.applier is not None:
            asyncio.get_running_loop().call_soon(upstream.applier.acknowledge_if_owed)

    def _release(self, error: ReplyError | None) -> None:
        while self._held:
            connection = self._held.pop()
            if error is not None:
                connection.pump.output.break_promises(encode_reply(error, False))
            connection.release()

    def admit(self, client: Peer, command: Command, argv: Sequence[bytes]) -> None:
        """While writes are refused, raises ReplyError for a write or a read of data that the AOF lacks."""
        for each, arguments in client.queue or () if command.name == "exec" else [(command, argv)]:
            if each.writes or (
                "readonly" in each.signature.flags and self._would_see_unlogged(each, arguments)
            ):
                raise ReplyError(str(self.refusal), "MISCONF")

    def _would_see_unlogged(self, command: Command, argv: Sequence[bytes]) -> bool:
        if not self._unlogged:
            return self._unlogged is None
        keys = [argv[at] for at in key_positions(command.signature, argv, False)]
        return not keys or command.name == "sort_ro" or not self._unlogged.isdisjoint(keys)

    def await_sync(self, client: Peer, reply: list[int], *, then_release: bool) -> None:
        """Sets `reply[0]` to 1 once everything in the AOF so far is synced."""
        appender = self._aof.appender
        assert appender is not None
        appender.flush()
        self._syncs_awaited[client] = (appender.written, reply, then_release)
        self.schedule_commit()

    def forget(self, client: Peer) -> None:
        self._syncs_awaited.pop(client, None)

    def _answer_awaited_syncs(self) -> None:
        assert self._aof.appender is not None
        self._aof.appender.start_sync()
        for client, (needed, reply, then_release) in list(self._syncs_awaited.items()):
            if self._blocked.reply_on_timeout(client) is not reply:
                self.forget(client)
            elif self._aof.is_synced(needed):
                reply[0] = 1
                if then_release:
                    self._blocked.give_up(client)
        self._settle()


def _keys_in(logged: bytes) -> set[bytes] | None:
    """Returns None if a command, such as FLUSHALL, changes keys that it does not name."""
    parser, keys = RequestParser(_UNLIMITED, _UNLIMITED), set[bytes]()
    parser.feed(logged)
    for argv in iter(parser.next, None):
        if not argv[0].startswith(b"#"):
            if (signature := find_signature(argv)) is None or signature.name in SWEEPS:
                return None
            keys.update(argv[at] for at in key_positions(signature, argv, False))
    return keys
