"""Decides whether a command's keys are served here, and otherwise tells the client where to go."""

import re
from collections.abc import Collection, Sequence
from typing import TypeAlias

from rdbkit.protocol._slots import slot_of
from rdbkit.protocol.reach import key_positions
from server.cluster.nodes import Node
from server.cluster.reports import Naming
from server.cluster.state import State
from server.config.settings import Settings
from server.core._dispatch import Command
from server.core.algorithms._numbers import parse_integer
from server.core.arguments import Options
from server.core.replies import ReplyError
from server.net.blocking import BlockedClients
from server.net.peer import Peer

_Batch: TypeAlias = Sequence[tuple[Command, Sequence[bytes]]]

_ACROSS_DATABASES_OR_SLOTS = frozenset({"select", "move", "swapdb", "copy", "sort", "sort_ro"})
_WILDCARD = re.compile(rb"[*?\[\\]")
_TAGGED = re.compile(rb"[^{]*\{[^}]+\}")

_CROSS_SLOT = b"CROSSSLOT Keys in request don't hash to the same slot"
_UNSTABLE = b"TRYAGAIN Multiple keys request during rehashing of slot"
_DOWN = b"CLUSTERDOWN The cluster is down"
_ONLY_READS = b"CLUSTERDOWN The cluster is down and only accepts read commands"
_UNSERVED = b"CLUSTERDOWN Hash slot not served"
_IN_SCRIPTS = {
    _CROSS_SLOT: "Command '{}' in script attempted to access keys that don't hash to the same slot",
    _UNSTABLE: "Unable to execute command '{}' in script because undeclared keys were accessed "
    "during rehashing of the slot",
    _DOWN: "Script attempted to execute a command while the cluster is down",
    _ONLY_READS: "Script attempted to execute a write command while the cluster is down and readonly",
    _UNSERVED: "Script attempted to access a slot not served",
}


class Router:
    def __init__(self, state: State, settings: Settings, blocked: BlockedClients) -> None:
        self._state, self._settings, self._blocked = state, settings, blocked
        # A script inherits these from the command that runs it.
        self._slot: int | None = None
        self._script_slot: int | None = None
        self._is_asking = self._may_cross_slots = False

    def naming(self, c: Peer) -> Naming:
        return Naming(self._settings["cluster-preferred-endpoint-type"], tls=c.connection.is_tls)

    def admit(self, c: Peer, command: Command, argv: Sequence[bytes]) -> None:
        """The dispatcher itself lets in most commands, by `served_slots`."""
        running = c.engine.running
        if running is None:
            self._admit_from_client(c, command, argv)
        elif running.session is c:
            self._admit_from_script(c, command, argv)
        if (running is not None or c.queue is None) and (cause := self.objection_to(command.name, argv)):
            raise ReplyError(cause)

    def objection_to(self, name: str, argv: Sequence[bytes]) -> str | None:
        """Refuses what reaches into other databases or slots. In a transaction, that fails when it runs."""
        return _reaching_out(name, argv) if name in _ACROSS_DATABASES_OR_SLOTS else None

    def _admit_from_client(self, c: Peer, command: Command, argv: Sequence[bytes]) -> None:
        """ASKING lasts for the next command, or for the next transaction."""
        was_let_in = c in self._blocked  # The command has waited, and runs again.
        self._is_asking = c.is_asking or was_let_in or "asking" in command.signature.flags
        if c.is_asking and (
            command.name != "multi" if c.queue is None else command.name in ("exec", "discard")
        ):
            c.is_asking = False
            c.refresh()
        self._slot = self._route(c, c.queue or () if command.name == "exec" else [(command, argv)])

    def admit_script(self, c: Peer, flags: Collection[bytes] | None) -> None:
        """`flags` is None for a script without a shebang line, which may cross slots as it always could."""
        self._may_cross_slots = flags is None or b"allow-cross-slot-keys" in flags
        self._script_slot = self._slot
        if flags is not None and b"no-cluster" in flags:
            raise ReplyError("Can not run script on cluster, 'no-cluster' flag is set.")
        if flags is not None and b"no-writes" not in flags and self._slot is not None:
            if not self._state.is_ok:
                raise ReplyError.of_line(_ONLY_READS)
            if self._state.myself.is_replica:
                raise self.redirection(c, self._slot)

    def _admit_from_script(self, c: Peer, command: Command, argv: Sequence[bytes]) -> None:
        if command.writes:
            c.engine.refuse_writes()
        try:
            slot = self._route(c, [(command, argv)])
        except ReplyError as error:
            cause = _IN_SCRIPTS.get(
                error.line, "Script attempted to access a non local key in a cluster node"
            )
            raise ReplyError(cause.format(command.name)) from None
        if slot is None or self._may_cross_slots:
            return
        if self._script_slot not in (None, slot):
            raise ReplyError("Script attempted to access keys that do not hash to the same slot")
        self._script_slot = slot

    def _route(self, c: Peer, batch: _Batch) -> int | None:
        """Returns the slot if the commands are served here, or None if they name no key or shard channel."""
        if not (names := _names_in(batch)):
            return None
        s, slot = self._state, slot_of(names[0])
        if (owner := s.owners[slot]) is None:
            raise ReplyError.of_line(_UNSERVED)
        if any(slot_of(name) != slot for name in names[1:]):
            raise ReplyError.of_line(_CROSS_SLOT)
        if owner is s.myself and s.is_ok and slot not in s.migrating:
            return slot
        writes = any(command.writes for command, _ in batch)
        keys = _names_in([each for each in batch if "pubsub" not in each[0].signature.flags])
        if not s.is_ok:
            if not self._settings.flag(f"cluster-allow-{'reads' if keys else 'pubsubshard'}-when-down"):
                raise ReplyError.of_line(_DOWN)
            if writes:
                raise ReplyError.of_line(_ONLY_READS)
        target = s.migrating.get(slot) if owner is s.myself else None
        if target is not None or slot in s.importing:
            if all(command.name == "migrate" for command, _ in batch):
                return slot
            missing = sum(not _is_held(c, key) for key in keys)
            if target is not None and missing == len(keys) > 0:
                raise self._pointing_at(c, "ASK", slot, target)
            is_invited = target is None and self._is_asking
            if missing and (target is not None or (is_invited and len(set(keys)) > 1)):
                raise ReplyError.of_line(_UNSTABLE)
            if is_invited:
                return slot
        if owner is s.myself or (owner is s.myself.master and not writes and (c.reads_replica or not keys)):
            return slot
        raise self.redirection(c, slot)

    def redirection(self, c: Peer, slot: int) -> ReplyError:
        owner = self._state.owners[slot]
        return ReplyError.of_line(_UNSERVED) if owner is None else self._pointing_at(c, "MOVED", slot, owner)

    def _pointing_at(self, c: Peer, code: str, slot: int, node: Node) -> ReplyError:
        naming = self.naming(c)
        return ReplyError(f"{slot} {naming.endpoint(node)}:{naming.port(node)}", code)

    def objection_to_waiting(self, c: Peer, key: bytes) -> ReplyError | None:
        """Returns the reply for a blocked client whose key can no longer come."""
        s, slot = self._state, slot_of(key)
        if not s.is_ok:
            return ReplyError.of_line(_DOWN)
        only_reads = c.reads_replica and c.last_command is not None and not c.last_command.writes
        is_here = s.owners[slot] is (s.myself.leader if only_reads else s.myself) or slot in s.importing
        return None if is_here else self.redirection(c, slot)


def _names_in(batch: _Batch) -> list[bytes]:
    return [argv[at] for command, argv in batch for at in key_positions(command.signature, argv, False)]


def _is_held(c: Peer, key: bytes) -> bool:
    """An expired key counts as gone, since a write must not make it anew in a slot that is leaving."""
    return key in c.db.keys and ((deadline := c.db.deadline(key)) is None or deadline >= c.now_ms)


def _reaching_out(name: str, argv: Sequence[bytes]) -> str | None:
    if name in ("move", "swapdb") or (name == "select" and parse_integer(argv[1])):
        return f"{name.upper()} is not allowed in cluster mode"
    options = Options(argv[3 if name == "copy" else 2 :])
    for word in options:
        if word not in (b"db", b"by", b"get", b"store") or not options.left:
            continue
        operand = options.operand()
        if name == "copy" and word == b"db" and parse_integer(operand):
            return "DB index is out of range"
        names_keys = name != "copy" and word in (b"by", b"get") and b"*" in operand
        if names_keys and _slot_of_pattern(operand) != slot_of(argv[1]):
            return (
                f"{word.decode().upper()} option of SORT denied in Cluster mode when keys formed by the "
                "pattern may be in different slots."
            )
    return None


def _slot_of_pattern(pattern: bytes) -> int | None:
    fixed = _WILDCARD.split(pattern, 1)[0]
    return slot_of(fixed) if _TAGGED.match(fixed) else None
