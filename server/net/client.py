"""Decides what a connected client may do."""

from collections.abc import Collection, Sequence

from rdbkit.protocol.signatures import SIGNATURES
from server.access.denials import explanation
from server.access.selector import Denial, Reason
from server.access.user import User
from server.access.users import DEFAULT
from server.core._dispatch import Command
from server.core.replies import Reply, ReplyError
from server.net.descriptions import description
from server.net.link import Link
from server.net.peer import Peer
from server.net.read_only import refuse_unless_harmless
from server.net.state import ServerState
from server.replication.replica import Replica

_WHILE_SUBSCRIBED = frozenset(
    [f"{kind}{verb}" for kind in ("", "p", "s") for verb in ("subscribe", "unsubscribe")]
    + ["ping", "quit", "reset"]
)
_RULES_CHANGED = (
    "ACLs rules changed between the moment the transaction was accumulated and the EXEC call. "
    "This command is no longer allowed for the following reason"
)
_NO_LONGER = {
    Reason.COMMAND: "execute the command or subcommand",
    Reason.KEY: "touch the specified keys",
    Reason.CHANNEL: "access one of the channels used as arguments",
}


class Client(Peer):
    def __init__(self, server: ServerState, connection: Link) -> None:
        super().__init__(server.engine, connection, next(server.client_ids))
        self.server = server
        self.reset()

    def reset(self) -> None:
        self.end_transaction()
        self.stop_listening()
        self.db, self.resp3, self.name = self.engine.databases[0], False, b""
        self.user = self.server.users[DEFAULT]
        self.is_authenticated = self.user.is_open
        self.touches_keys = self.can_be_evicted = True
        self.silent_replies = 0
        self.is_asking = self.reads_replica = False
        self.refresh()

    def stop_listening(self) -> None:
        for source in (self.server.pubsub, self.server.monitors, self.server.tracking):
            source.forget(self)

    def log_in(self, user: User) -> None:
        self.user, self.is_authenticated = user, True
        self.refresh()

    def disconnect(self, client: Peer) -> None:
        """Only this client itself still gets its reply."""
        (client.connection.close if client is self else client.connection.abort)()

    @property
    def needs_password(self) -> bool:
        return not (self.is_authenticated or self.server.users[DEFAULT].is_open)

    @property
    def is_denied_stale_data(self) -> bool:
        return self.server.replication.is_stale and not self.server.settings.flag("replica-serve-stale-data")

    def become_replica(self, replica: Replica) -> None:
        """A replica gets no more replies, since it would take them for the replication stream."""
        self.connection.release()
        self.connection.replica, self.silent_replies = replica, -1
        self.refresh()

    def refresh(self) -> None:
        self.user = self.server.users.get(self.user.name) or User(self.user.name)
        only_listens = self.is_subscribed and not self.speaks_resp3
        self.is_restricted = self.needs_password or only_listens or bool(self.server.durability.refusal)
        self.is_restricted |= self.is_denied_stale_data or self.replica is not None or self.engine.is_frozen
        self.is_restricted |= self.is_monitor or not self.user.may_do_anything
        server, pump = self.server, self.connection.pump
        if server.cluster is not None:
            is_usual = not (self.is_restricted or self.is_asking)
            self.is_restricted, self.served_slots = True, server.cluster.served_slots if is_usual else None
        pump.is_special = bool(self.silent_replies or server.paused_until or not self.touches_keys)
        pump.is_special |= bool(self.caching and self.caching.choice)
        pump.requests.is_trusted = not self.needs_password
        pump.requests.max_argument_bytes = server.engine.max_string_bytes
        self.connection.set_limits(
            server.output_limits[self.kind], server.query_limit, server.replication.feed.backlog_bytes
        )

    def admit(self, command: Command, argv: Sequence[bytes]) -> None:
        if self.engine.is_frozen:
            refuse_unless_harmless(command)
        if self.needs_password and "no_auth" not in command.signature.flags:
            raise ReplyError("Authentication required.", "NOAUTH")
        if not self.user.may_do_anything:
            self._check_permission(command, argv)
        if self.is_subscribed and not self.speaks_resp3 and command.name not in _WHILE_SUBSCRIBED:
            allowed = "(P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET"
            raise ReplyError(f"Can't execute '{command.name}': only {allowed} are allowed in this context")
        if (self.replica is not None and command.name not in ("replconf", "ping")) or (
            self.is_monitor and command.sees_data
        ):
            raise ReplyError("Replica can't interact with the keyspace")
        if self.server.cluster is not None:
            self.server.cluster.router.admit(self, command, argv)
        if self.is_denied_stale_data and "stale" not in command.signature.flags:
            raise ReplyError(
                "Link with MASTER is down and replica-serve-stale-data is set to 'no'.", "MASTERDOWN"
            )
        if self.server.durability.refusal:
            self.server.durability.admit(self, command, argv)

    def admit_script(self, flags: Collection[bytes] | None) -> None:
        if self.server.cluster is not None:
            self.server.cluster.router.admit_script(self, flags)

    def _check_permission(self, command: Command, argv: Sequence[bytes]) -> None:
        if (denial := self.user.denial(command.signature, argv)) is None:
            return
        self.note_denial(self.user.name, denial)
        text = explanation(self.user.name, denial)
        raise (
            ReplyError(b"ACL failure in script: " + text)
            if self._is_in_script
            else ReplyError(text, "NOPERM")
        )

    def call_queued(self, command: Command, argv: Sequence[bytes]) -> Reply:
        """The user's rights may have changed since the command was queued."""
        if self.server.cluster and (cause := self.server.cluster.router.objection_to(command.name, argv)):
            return ReplyError(cause)
        if (denial := self.user.denial(command.signature, argv)) is None:
            return super().call_queued(command, argv)
        self.note_denial(self.user.name, denial)
        return ReplyError(f"{_RULES_CHANGED}: no permission to {_NO_LONGER[denial.reason]}", "NOPERM")

    def may_run(self, command: Command, argv: Sequence[bytes]) -> bool:
        return self.user.denial(command.signature, argv) is None

    def may_read_any_key(self, name: str, arguments: Sequence[bytes]) -> bool:
        return self.user.may_read_any_key_in(SIGNATURES[name], [name.encode(), *arguments])

    @property
    def _is_in_script(self) -> bool:
        return self.engine.running is not None and self.engine.running.session is self

    def note_denial(self, user: bytes, denial: Denial) -> None:
        counter = "cmd" if denial.reason is Reason.COMMAND else denial.reason.name.lower()
        self.engine.counters[f"acl_access_denied_{counter}"] += 1
        context = "lua" if self._is_in_script else "toplevel" if self.queue is None else "multi"
        self.server.denials.add(user, denial, context, description(self), self.now_ms)

    def may_use(self, setting: str) -> bool:
        """Checks a setting whose value is `no`, `yes` or `local`."""
        value = self.server.settings[setting]
        return value == "yes" or (value == "local" and self.connection.is_local)
